"""Tools from MCP servers."""

import asyncio
import socket
import sys

from tests.fakes.models import call
from tests.fakes.server import until
from tests.support import ROOT, configure, free_port, open_desk

SCRIPT = str(ROOT / "tests/fakes/mcp_server.py")


def over_stdio(**settings):
    return {"calc": {"command": sys.executable, "args": ["-P", SCRIPT], **settings}}


async def result(desk, model, name, **arguments):
    model.script = [call(name, **arguments)]
    await desk.ask("go")
    return model.turns[-1].last.text


async def test_a_server_that_dies_gives_a_tool_error_and_is_started_again(home, model, monkeypatch):
    monkeypatch.setenv("NOUS_API_KEY", "not-for-the-server")
    servers = over_stdio(env={"ITS_OWN": "1"}) | {"gone": {"command": "no-such-program"}}
    async with open_desk(configure(home, model, "anthropic", mcp_servers=servers)) as desk:
        assert await result(desk, model, "mcp_calc_add", a=2, b=3) == "5"
        assert "MCP server calc failed" in await result(desk, model, "mcp_calc_die")
        names = await result(desk, model, "mcp_calc_environment")
    assert "ITS_OWN" in names and "NOUS_API_KEY" not in names and model.refused == []


async def test_the_list_stays_fixed_until_a_compaction_also_across_a_restart(home, model, tmp_path):
    model.window = 16_000
    config = configure(home, model, mcp_servers=over_stdio(env={"NEWER": str(tmp_path / "newer")}))
    async with open_desk(config) as desk:
        await desk.ask("hello")
    (tmp_path / "newer").touch()
    async with open_desk(config) as desk:
        await desk.compact_times(1)
    assert ["mcp_calc_brand_new" in seen.text for seen in model.turns] == [False] * (
        len(model.turns) - 1
    ) + [True]


async def test_streamable_http(home, model):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    process = await asyncio.create_subprocess_exec(sys.executable, "-P", SCRIPT, str(port))
    try:
        await until(is_up)
        servers = {"calc": {"url": f"http://127.0.0.1:{port}/mcp", "timeout_seconds": 3}}
        async with open_desk(configure(home, model, mcp_servers=servers)) as desk:
            assert await result(desk, model, "mcp_calc_add", a=2, b=3) == "5"
            for name in ("mcp_calc_die", "mcp_calc_add"):
                assert "MCP server calc failed" in await result(desk, model, name, a=2, b=3)
            assert await desk.ask("hello") == "re: hello"
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_no_schema_costs_a_server_its_tools_or_the_chat_its_model(home, model):
    servers = over_stdio(args=["-P", str(ROOT / "tests/fakes/sloppy_mcp_server.py")])
    async with open_desk(configure(home, model, "anthropic", mcp_servers=servers)) as desk:
        assert await result(desk, model, "mcp_calc_find", id=[1]) == '{"$id": [1]}'
        for name in ("empty", "text", "null", "bare", "bare_2"):
            assert await result(desk, model, f"mcp_calc_{name}", a=1) == '{"a": 1}'
    assert model.refused == []
