"""Health names the chats and queues that are in trouble, and no others."""

import asyncio
import re
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from gateway.platforms.base import Undeliverable
from gateway.store import approvals
from gateway.store.db import batches
from tests.fakes.models import Fail, Say, call
from tests.fakes.server import until
from tests.gateway.inbox.test_set_aside import failing_on
from tests.support import Desk, configure, open_desk, query

pytestmark = pytest.mark.usefixtures("either_database")


async def problems(desk):
    return await desk.gateway.frontend.health.problems()


def age(home, *more):
    """Make it 400 s since the waiting message came, and since its turn stored anything."""
    for table, column in [("inbox", "queued_at"), ("messages", "created_at"), *more]:
        query(home, f"UPDATE {table} SET {column} = {time.time() - 400} RETURNING id")


async def test_a_late_approval_starts_the_wait_afresh(home, model, no_sandbox, monkeypatch):
    use, used = approvals.use, []

    async def use_and_hang(*arguments):
        used.append(await use(*arguments))
        await asyncio.Event().wait()

    monkeypatch.setattr(approvals, "use", use_and_hang)
    model.script = [call("terminal", command="true")]
    async with open_desk(configure(home, model, terminal={"enabled": True})) as desk:
        await desk.post("go")
        await until(lambda: desk.sent)
        age(home)
        await desk.post(desk.parts[0].buttons[0][1])
        await until(lambda: used)
        assert await problems(desk) == {}
        age(home, ("conversations", "progressed_at"))
        assert list(await problems(desk)) == ["chat console:a"]


@pytest.mark.parametrize("work", ["stream", "/export", "/erase"])
async def test_long_work_is_stuck_only_once_it_gets_no_further(home, model, monkeypatch, work):
    paced = batches.paced

    @asynccontextmanager
    async def hang_after_one_batch(database):
        async with paced(database):
            yield
        await asyncio.Event().wait()

    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hello")
        await desk.gateway.settle()
        assert query(home, "SELECT progressed_at FROM conversations") == [(None,)]
        if work == "/erase":
            work = re.search(r"/erase \w+", await desk.ask(work))[0]
        monkeypatch.setattr("gateway.inbox.long_turns._RECORDS_IN_MAX_WAIT", 10_000)
        monkeypatch.setattr(batches, "paced", hang_after_one_batch)
        model.script = [Say("", thinking="Let me see.", before_the_end=asyncio.Event().wait)]
        await desk.post(work)
        await until(lambda: query(home, "SELECT id FROM conversations WHERE progressed_at > 0"))
        age(home)
        assert await problems(desk) == {}
        monkeypatch.setattr("gateway.ops.queue_watch.time", SimpleNamespace(time=lambda: 4e9))
        assert list(await problems(desk)) == ["chat console:a"]


async def test_an_outbox_that_sets_every_reply_aside_is_named_until_one_goes(
    home, model, monkeypatch
):
    monkeypatch.setattr(Desk, "send", failing_on("poison", Undeliverable("403"), Desk.send))
    async with open_desk(configure(home, model)) as desk:
        for chat in ["a", "a", "a", "g/1", "g/2", "g/3"]:
            await desk.ask("poison", chat)
        assert await problems(desk) == {}
        await desk.ask("poison", "b")
        assert list(await problems(desk)) == ["queue outbox of console"]
        await desk.ask("hello", "c")
        assert await problems(desk) == {}


async def test_one_person_cannot_have_a_queue_named_and_a_quiet_one_clears(
    home, model, monkeypatch
):
    monkeypatch.setattr("gateway.conversation.turn.Turn.answer", None)
    async with open_desk(configure(home, model)) as desk:
        for chat in "abc":
            await desk.ask("hello", chat)
        assert await problems(desk) == {}
        for sender in "23":
            await desk.ask("hello", sender=sender)
        assert list(await problems(desk)) == ["queue inbox"]
        later = SimpleNamespace(monotonic=lambda: time.monotonic() + 901)
        monkeypatch.setattr("gateway.runtime.streaks.time", later)
        assert await problems(desk) == {}


async def test_a_turn_that_fails_with_words_for_its_chat_is_no_item_done(home, model):
    async with open_desk(configure(home, model)) as desk:
        model.script = [Fail(401)] * 3
        for each in "123":
            await desk.ask("Do the report.", each, sender=each, scheduled="task")
        assert "queue inbox" in await problems(desk)
        await desk.ask("hello")
        assert await problems(desk) == {}
