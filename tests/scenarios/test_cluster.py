"""Gateways and workers as real processes, on a real PostgreSQL."""

import asyncio
import re
import signal
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest

from tests.fakes.models import SUMMARY, Say, call, echo
from tests.fakes.server import until
from tests.fakes.telegram import USER
from tests.support import configure, daemon, open_desk, prose, query, threadkeep

pytestmark = pytest.mark.postgres

USERS = [USER, 2, 3, 4]


@pytest.fixture
def cluster(home, model, telegram, postgres, monkeypatch):
    monkeypatch.setenv("THREADKEEP_DATABASE_URL", postgres.new_database())

    def logged(words):
        return (home.path / "daemon.log").read_text().count(words)

    @asynccontextmanager
    async def start(gateways, workers, **sections):
        access = {"telegram": {"owners": USERS}}
        configure(
            home,
            model,
            "anthropic",
            telegram,
            access=access,
            worker={"dead_after_seconds": 3},
            **sections,
        )
        async with AsyncExitStack() as stack:
            processes = [await stack.enter_async_context(daemon(home))]
            await until(lambda: logged("gateway is active"))
            for command in ["run"] * (gateways - 1) + ["worker"] * workers:
                processes.append(await stack.enter_async_context(daemon(home, command)))
            await until(
                lambda: logged("taking jobs") == workers and logged("Standing by") == gateways
            )
            yield processes[0], processes[gateways:]

    start.logged = logged
    return start


def caller(seen, workers):
    """The worker whose socket this request came from."""
    table = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    inode = next(row[9] for row in table if row[1].endswith(f":{seen.port:04X}") and row[3] == "01")
    for worker in (each for each in workers if each.returncode is None):
        if any(
            fd.resolve().name == f"socket:[{inode}]"
            for fd in Path(f"/proc/{worker.pid}/fd").iterdir()
        ):
            return worker


@pytest.mark.timeout(240)
async def test_every_message_is_answered_once_and_in_order_through_every_failure(
    home, model, telegram, postgres, cluster
):
    sent, paused = {user: [] for user in USERS}, []

    async def everyone_says(text, meanwhile=None):
        for _ in range(2):
            for user in USERS:
                sent[user].append(f"re: {text} {len(sent[user])}")
                telegram.say(sent[user][-1].removeprefix("re: "), user=user)
        if meanwhile:
            await meanwhile
        await until(lambda: len(telegram.sent) >= sum(map(len, sent.values())), 90)
        await until(lambda: query(home, "SELECT count(*) FROM outbox") == [(0,)])

    def pause(seen):
        paused.append(caller(seen, workers))
        paused[0].send_signal(signal.SIGSTOP)
        return "From a worker that was given up for dead."

    async def restart_the_database():
        await until(lambda: len(model.turns) >= before + len(USERS))
        await asyncio.to_thread(postgres.start, "restart")
        restarted.set()

    async def after_the_restart(seen):
        await restarted.wait()
        return echo(seen)

    async with cluster(2, 3, chat={"streaming": False}) as (gateway, workers):
        await everyone_says("calm")
        model.script = [lambda seen: caller(seen, workers).kill() or "From a dead worker."]
        await everyone_says("kill")
        model.script = [pause]
        await everyone_says("pause")
        paused[0].send_signal(signal.SIGCONT)
        await until(lambda: cluster.logged("given up for dead"))
        gateway.kill()
        await everyone_says("takeover")
        restarted = asyncio.Event()
        model.otherwise, before = after_the_restart, len(model.turns)
        await everyone_says("restart", restart_the_database())
        await everyone_says("calm again")

    for user in USERS:
        assert [m["text"] for m in telegram.sent if m["chat_id"] == user] == sent[user]
    assert query(home, "SELECT count(*) FROM messages WHERE role = 'assistant'") == [
        (len(telegram.sent),)
    ]
    assert model.refused == []


async def test_streaming_stop_steering_approvals_files_and_summaries_cross_processes(
    home, model, telegram, cluster, no_sandbox
):
    async def steer(seen):
        telegram.say("in metric")
        await until(lambda: not telegram.pending)
        return call("list_files")

    release, model.window = asyncio.Event(), 32_000
    async with cluster(1, 2, terminal={"enabled": True}):
        model.script = [Say("One two three", before_the_end=lambda: until(lambda: telegram.drafts))]
        assert (
            await telegram.ask(None, **telegram.attach(b"the gate code is 4471")) == "One two three"
        )

        model.script = [lambda seen: telegram.say("/stop") and asyncio.Event().wait(), steer]
        assert await telegram.ask("slow") == "Stopped."
        assert await telegram.ask("measure") == "re: in metric"

        model.script = [call("terminal", command="cat a.txt")]
        await telegram.ask("go")
        telegram.press(telegram.sent[-1], "Approve")
        await until(lambda: any(text.startswith("re: the gate code") for text in telegram.texts))

        model.script = [call("remind", text="Tea", in_minutes=0.01)]
        await telegram.ask("remind me")
        await until(lambda: "⏰ Tea" in telegram.texts)

        async def slowly(seen):
            await release.wait()
            return f"{SUMMARY}\nFrom a job."

        model.summary = slowly
        for n in range(18):
            await telegram.ask(prose(1_000, n))
        release.set()
        await until(lambda: query(home, "SELECT 1 FROM cursors WHERE name LIKE 'draft:%'"))
        await telegram.ask("and now?")
    assert (
        "From a job." in model.turns[-1].text and len(model.summaries) == 1 and model.refused == []
    )


async def test_a_summary_that_was_undone_does_not_come_back(home, model, telegram, cluster):
    async def slowly(seen):
        await release.wait()
        return f"{SUMMARY}\nThe first try."

    release, model.window, model.summary = asyncio.Event(), 32_000, slowly
    async with cluster(1, 1):
        for n in range(18):
            await telegram.ask(prose(1_000, n))
        release.set()
        await until(lambda: query(home, "SELECT 1 FROM cursors WHERE name LIKE 'draft:%'"))
        await telegram.ask("and now?")
        assert "The first try." in model.turns[-1].text
        assert "undone" in await telegram.ask("/uncompress")
        model.summary = f"{SUMMARY}\nThe second try."
        await telegram.ask("/compress")
        await telegram.ask("hello")
    assert "The second try." in model.turns[-1].text


async def test_sigterm_lets_a_worker_finish_its_turn(model, telegram, cluster):
    async def slowly(seen):
        worker.terminate()
        await until(lambda: cluster.logged("Stopping"))
        return "Finished."

    model.script = [slowly]
    async with cluster(1, 1) as (_, [worker]):
        assert await telegram.ask("hello") == "Finished."
        assert await worker.wait() == 0


async def test_one_command_moves_a_home_and_checks_the_counts(home, model, postgres):
    model.window, url = 8_000, postgres.new_database()
    async with open_desk(configure(home, model, compression={"in_place": False})) as desk:
        for text in ("我們下週去台北 nul \0", "/pin Be brief."):
            await desk.ask(text)
        await desk.compact_times(2)
    [(count,)], last = query(home, "SELECT count(*) FROM messages"), model.turns[-1]
    assert re.search(rf" {count}  messages", (await threadkeep("move", url)).out)
    assert "has conversations already" in (await threadkeep("move")).err
    async with open_desk(home.load()) as desk:
        assert "台北" in await desk.ask("/search 台北")
        await desk.ask("hello")
        await desk.ask("hello", chat="new")
    assert (
        home.load().database == url
        and model.turns[-2].prefix[4 : len(last.prefix)] == last.prefix[4:]
    )
