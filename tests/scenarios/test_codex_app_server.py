"""The real Codex program, with the fake as its model. Run by `make test-codex`."""

import asyncio
import os
import shlex
import shutil
import signal
import socket

import pytest

from agent.errors import ThreadkeepError
from tests.fakes.models import Fail, Say, call
from tests.fakes.server import until
from tests.support import configure, open_desk, prose, query

pytestmark = pytest.mark.codex

SETTINGS = """
model = "mock-model"
model_provider = "mock"
model_context_window = 100000
model_auto_compact_token_limit = 90000
check_for_update_on_startup = false
web_search = "disabled"
analytics = {{enabled = false}}
feedback = {{enabled = false}}
otel = {{exporter = "none", metrics_exporter = "none"}}
model_providers.mock = {{name = "mock", base_url = "{url}/v1", wire_api = "responses", request_max_retries = 0, stream_max_retries = 0}}
features = {{apps = false, plugins = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false, in_app_updates = false, shell_snapshot = false, unbounded_connection_retries = false}}
"""


@pytest.fixture
def codex(home, model, tmp_path, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Codex would reach outside"
    (tmp_path / "codex").mkdir()
    (tmp_path / "codex/config.toml").write_text(SETTINGS.format(url=model.url))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    model.otherwise = lambda seen: "re: " + seen.last.text.splitlines()[-1][:40]

    def settings(command="codex", **compression):
        route = {"provider": "auto", "api_mode": "codex_app_server", "codex_command": command}
        route |= dict.fromkeys(["default", "base_url", "api_key"])
        return configure(home, model, model_settings=route, compression=compression)

    return settings


@pytest.fixture
def killable(tmp_path):
    """A command that starts Codex, and a way to kill the process that it started last."""
    pid_file = tmp_path / "codex.pid"
    command = shlex.join(["sh", "-c", 'echo $$ > "$0"; exec codex "$@"', str(pid_file)])
    return command, lambda: os.killpg(int(pid_file.read_text()), signal.SIGKILL)


def boundaries(home):
    return [row[0] for row in query(home, "SELECT boundary FROM compactions")]


async def test_turns_stream_and_a_restart_resumes_the_thread(home, model, codex):
    async with open_desk(codex()) as desk:
        shown = []
        desk.show = lambda chat, event: shown.append(getattr(event, "text", ""))
        assert await desk.ask("the code is 4471") == "re: the code is 4471" == "".join(shown)
        assert len(shown) > 1 and "95,000 tokens" in await desk.ask("/status")
        await desk.ask("elsewhere", chat="b")
        assert "4471" not in model.turns[-1].text
    async with open_desk(codex()) as desk:
        assert await desk.ask("again") == "re: again"
        assert "in 2 calls" in await desk.ask("/usage")
    assert ("assistant", "re: the code is 4471") in model.turns[-1].prefix
    assert "4471" not in model.turns[-1].last.text and len(desk.sent) == 2


async def test_stop_interrupts_the_turn(model, codex):
    model.script = [lambda seen: asyncio.Event().wait()]
    async with open_desk(codex()) as desk:
        await desk.post("slow")
        await until(lambda: model.turns)
        assert await desk.ask("/stop") == "Stopped."
        assert await desk.ask("next") == "re: next"


async def test_compress_waits_for_codex_and_our_transcript_stays(home, model, codex):
    async with open_desk(codex()) as desk:
        assert "no thread" in await desk.ask("/compress")
        for text in ("/pin Be brief.", "The locksmith charged 85 pounds.", "hello"):
            await desk.ask(text)
        rows = query(home, "SELECT * FROM messages")
        assert "Compacted from" in await desk.ask("/compress")
        assert query(home, "SELECT * FROM messages") == rows and boundaries(home) == [rows[-1][0]]
        assert "cannot undo" in await desk.ask("/uncompress")
        await desk.ask("What did the locksmith charge?")
        assert "Compactions: 1" in await desk.ask("/status")
    assert "Be brief." in model.turns[-1].last.text and "85 pounds" in model.turns[-1].last.text
    assert len(desk.events) == 1


@pytest.mark.parametrize(
    ("mode", "threshold", "size", "count"),
    [
        ("native", 0.5, 85_000, 0),
        ("off", 0.5, 85_000, 0),
        ("hermes", 0.5, 40_000, 0),
        ("hermes", 0.5, 50_000, 1),
        ("hermes", 0.99, 85_000, 1),  # Hygiene.
        ("native", 0.5, 93_000, 1),  # Codex's own.
    ],
)
async def test_who_starts_a_compaction(home, model, codex, mode, threshold, size, count):
    model.script = ["Hi.", Say("Large.", prompt_tokens=size)]
    async with open_desk(codex(codex_app_server_auto=mode, threshold=threshold)) as desk:
        for text in ("one", "two", "three", "four"):
            await desk.ask(text)
    assert desk.sent[2:] == ["re: three", "re: four"]
    assert len(boundaries(home)) == len(desk.events) == count
    assert query(home, "SELECT count(*) FROM messages WHERE NOT active") == [(0,)]


@pytest.mark.parametrize("agrees", [False, True])
async def test_its_approvals_are_ours_and_our_own_tools_work(home, model, codex, agrees):
    model.script = [
        call(
            "exec_command",
            cmd="touch canary",
            sandbox_permissions="require_escalated",
            justification="Why not?",
        ),
        "Over.",
    ]
    async with open_desk(codex()) as desk:
        await desk.post("the code is 4471")
        await until(lambda: desk.parts)
        await desk.ask(desk.parts[0].buttons[not agrees][1])
        assert "touch canary" in desk.sent[0] and desk.sent[-1] == "Over."
        assert (home.workspace(1) / "canary").exists() == agrees
    model.script = [call("session_search", query="code")]
    async with open_desk(codex()) as desk:
        await desk.ask("look")
    assert "Ada: the code is 4471" in model.turns[-1].last.text


async def test_a_process_that_dies_is_restarted_and_the_user_is_told(model, codex, killable):
    command, kill_codex = killable
    async with open_desk(codex(command)) as desk:
        await desk.ask("the code is 4471")
        model.script = [lambda seen: kill_codex() or asyncio.Event().wait(), "Recovered."]
        await desk.ask("go on")
        kill_codex()
        await desk.ask("still there?")
    assert [text[:25] for text in desk.sent[1:4]] == [
        "The Codex process stopped",
        "Recovered.",
        "The Codex process stopped",
    ]
    assert (
        len(desk.sent) == 5 and "4471" in model.turns[-1].text and "go on" in model.turns[-1].text
    )


async def test_a_thread_that_is_new_or_lost_is_given_the_history(home, model, codex, tmp_path):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask(f"the code is 4471 {prose(5)}")
    for told in (0, 1):
        async with open_desk(codex()) as desk:
            assert await desk.ask("hello") == "re: hello"
        assert "4471" in model.turns[-1].last.text and len(desk.sent) == 1 + told
        shutil.rmtree(tmp_path / "codex/sessions")


async def test_facts_are_found_through_codex_and_a_failed_turn_is_explained(model, codex):
    model.facts, model.script = "## New Facts\n- Ada has a cat.", [Fail(400)]
    async with open_desk(codex()) as desk:
        assert "Codex answered" in await desk.ask("I have a cat")
        await desk.ask("/new")
        assert "Ada has a cat." in await desk.ask("/memory")


async def test_a_missing_program_is_named_at_start_up(codex):
    with pytest.raises(ThreadkeepError, match="codex_command"):
        async with open_desk(codex("no-such-codex")):
            pass


async def test_text_beside_a_call_arrives_and_the_chats_effort_is_sent(model, codex):
    model.script = [Say("Seven minutes.", [("list_files", {})]), "Timer set."]
    async with open_desk(codex()) as desk:
        await desk.ask("/reasoning low")
        assert await desk.ask("egg?") == "Seven minutes.\n\nTimer set."
    assert model.turns[0].body["reasoning"]["effort"] == "low"
