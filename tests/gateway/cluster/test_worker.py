"""A gateway and a worker, both inside this process, on a real PostgreSQL."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest

from agent.history.repair import INTERRUPTED
from gateway.platforms import build_adapters
from gateway.run import open_leader, open_worker
from gateway.runtime.tasks import background_tasks
from tests.fakes.models import SUMMARY, call
from tests.fakes.server import until
from tests.fakes.telegram import USER
from tests.support import configure, free_port, prose, query

pytestmark = [pytest.mark.postgres, pytest.mark.usefixtures("no_sandbox")]

USERS = [USER, 2, 3, 4]


@pytest.fixture
def process(home, model, telegram):
    """Run a gateway, or a worker that has one slot."""

    @asynccontextmanager
    async def run(open_process, **sections):
        config = configure(
            home,
            model,
            "anthropic",
            telegram,
            access={"telegram": {"owners": USERS}},
            chat={"streaming": False},
            terminal={"enabled": True},
            worker={"concurrency": 1},
            **sections,
        )
        async with (
            open_process(config, build_adapters(config.settings), lambda line: None) as serve,
            background_tasks(serve(asyncio.Event())),
        ):
            yield

    return run


async def test_pending_approvals_hold_no_slot(model, telegram, process):
    async with process(open_leader), process(open_worker):
        for user in USERS[1:]:
            model.script = [call("terminal", command=f"echo for {user}")]
            await telegram.ask("go", user=user)
        assert await telegram.ask("hello") == "re: hello"
        for user, prompt in zip(USERS[1:], telegram.sent[:3], strict=True):
            telegram.press(prompt, "Approve", user=user)
        await until(lambda: sum(text.startswith("re: for") for text in telegram.texts) == 3)


async def test_a_summary_that_is_written_during_a_call_leaves_the_call_its_result(
    home, model, telegram, process
):
    """With one slot, the draft's job starts exactly when the call begins to wait."""
    model.window, model.summary = 32_000, f"{SUMMARY}\nFrom a job."
    async with process(open_leader), process(open_worker):
        while not model.turns or model.turns[-1].tokens < 12_000:
            await telegram.ask(prose(1_000, len(model.turns)))
        model.script = [call("terminal", command="echo the real result")]
        await telegram.ask(prose(4_000))
        await until(lambda: query(home, "SELECT 1 FROM cursors WHERE name LIKE 'draft:%'"))
        telegram.press(telegram.sent[-1], "Approve")
        await until(lambda: any(text.startswith("re: the real") for text in telegram.texts))
        await telegram.ask("and now?")
    assert "From a job." in model.turns[-2].text and "the real result" in model.turns[-1].text
    assert not any(INTERRUPTED in seen.text for seen in model.requests)
    assert len(model.summaries) == 1 and model.refused == []


async def test_a_stop_that_was_signalled_while_the_worker_was_not_listening_stops_its_turn(
    home, model, telegram, process
):
    listeners = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND query IN ('SELECT 1', 'LISTEN procrastinate_any_queue_v1')
    AND pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')
    """
    model.script = [lambda seen: asyncio.Event().wait()]
    async with process(open_leader), process(open_worker):
        telegram.say("slow")
        await until(lambda: model.turns and query(home, listeners))
        assert await telegram.ask("/stop") == "Stopped."


async def test_a_reply_that_is_on_its_way_at_a_restart_is_sent_once(
    home, telegram, postgres, process, monkeypatch
):
    send = telegram.sendMessage

    async def send_and_restart(*arguments, **fields):
        monkeypatch.setattr(telegram, "sendMessage", send)
        sent = await send(*arguments, **fields)
        await asyncio.to_thread(postgres.start, "restart")
        restarted.set()
        return sent

    restarted = asyncio.Event()
    monkeypatch.setattr(telegram, "sendMessage", send_and_restart)
    async with process(open_leader), process(open_worker):
        await telegram.ask("one")
        await asyncio.wait_for(restarted.wait(), 30)
        await until(lambda: not query(home, "SELECT 1 FROM outbox"))
    assert telegram.texts == ["re: one"]


async def test_healthz_names_the_missing_worker_until_one_runs(telegram, process):
    address = f"127.0.0.1:{free_port()}"
    async with process(open_leader, health={"listen": address}), httpx.AsyncClient() as client:
        await until(lambda: telegram.poller)
        missing = await client.get(f"http://{address}/healthz")
        async with process(open_worker):
            await telegram.ask("hello")
            assert (await client.get(f"http://{address}/healthz")).status_code == 200
        assert (await client.get(f"http://{address}/healthz")).status_code == 503
    assert "threadkeep worker" in missing.json()["problems"]["worker for turns"]
