"""The terminal in its sandbox."""

from agent.tokens import estimate_tokens_rough
from tests.fakes.models import KEY, call
from tests.support import configure, open_desk, query


async def output(desk, model, command):
    model.script = [call("terminal", command=command)]
    await desk.ask("go")
    return model.turns[-1].last.text


def with_terminal(home, model, **terminal):
    return configure(home, model, terminal={"enabled": True, **terminal})


async def test_it_is_off_until_it_is_turned_on_for_a_chat(home, model, sandbox):
    async with open_desk(configure(home, model)) as desk:
        assert "No such tool" in await output(desk, model, "echo hi")
        assert "runs in a sandbox" in await desk.ask("/terminal on")
        assert await output(desk, model, "echo hi; exit 3") == "hi\n[exit 3]"
        await desk.ask("hello", chat="b")
    assert '"terminal"' not in model.turns[-1].text


async def test_the_prompt_and_every_built_in_tool_stay_under_2_000_tokens(home, model):
    async with open_desk(
        configure(home, model, terminal={"enabled": True}, web={"searxng_url": model.url})
    ) as desk:
        await desk.ask("hi")
    assert (
        "web_search" in model.turns[0].text and estimate_tokens_rough(model.turns[0].text) < 2_000
    )


async def test_it_sees_its_workspace_and_neither_our_home_nor_our_environment(
    home, model, sandbox, monkeypatch
):
    monkeypatch.setenv("NOUS_API_KEY", "nous-key-0123456789")
    async with open_desk(with_terminal(home, model, readable=[str(home.path.parent)])) as desk:
        seen = await output(
            desk,
            model,
            f"echo made > a; env; cat /proc/*/environ {home.config_file} ../*; touch /usr/b",
        )
        await output(desk, model, f"ln -s {home.config_file} link")
        model.script = [call("read_file", path="link")]
        assert "outside the workspace" in await desk.ask("read it") + model.turns[-1].last.text
    assert (home.workspace(1) / "a").read_text() == "made\n"
    assert "NOUS" not in seen and "provider" not in seen and "Read-only" in seen


async def test_it_has_no_network_unless_allowed(home, model, sandbox):
    connect = f"exec 3<>/dev/tcp/127.0.0.1/{model.url.rpartition(':')[2]}"
    for network in (False, True):
        async with open_desk(with_terminal(home, model, network=network)) as desk:
            assert (await output(desk, model, connect)).endswith("[exit 0]") == network


async def test_time_and_output_are_limited_and_a_huge_result_is_stored_whole(home, model, sandbox):
    async with open_desk(with_terminal(home, model, timeout_seconds=1)) as desk:
        assert await output(desk, model, "echo begun; sleep 60") == "begun\n[stopped after 1 s]"
        assert (await output(desk, model, "yes")).endswith("too much output]")
        shown = await output(desk, model, "seq 50000")
    [(whole, text)] = query(home, "SELECT id, content FROM messages WHERE content LIKE '%25000%'")
    assert (
        shown.startswith("1\n2\n")
        and shown.endswith("50000\n[exit 0]")
        and f"message {whole} " in shown
    )
    assert len(text.splitlines()) == 50_001
    async with open_desk(with_terminal(home, model)) as desk:
        assert "25000" in await desk.ask("/search 25000")
        await desk.ask("hello")
    assert ("result", shown) in model.turns[-1].prefix and model.refused == []


async def test_a_secret_that_a_tool_prints_gets_nowhere(home, model, sandbox, caplog):
    model.window = 16_000
    home.workspace(1).mkdir(parents=True)
    (home.workspace(1) / "leak").write_text(KEY)
    async with open_desk(with_terminal(home, model)) as desk:
        assert await output(desk, model, "cat leak") == "[REDACTED]\n[exit 0]"
        await desk.compact_times(1)
    assert KEY.encode() not in home.database.read_bytes()
    assert KEY not in "".join([caplog.text, *desk.sent, *(seen.text for seen in model.requests)])
