"""What waits behind /link is answered at once, in order, in the conversation that stays."""

import asyncio

import pytest

from gateway.envelopes import Chat, Incoming
from gateway.store import chats, inbox, people, reminders
from tests.fakes.server import until
from tests.support import configure, open_desk, query

pytestmark = pytest.mark.usefixtures("either_database")

ELSEWHERE = Incoming(Chat("telegram", "2"), "", "2", "Ada", "", 0)


async def test_messages_and_reminders_behind_a_link_follow_it(home, model, clock):
    may_answer = asyncio.Event()

    async def slowly(seen):
        await may_answer.wait()
        return "Slowly."

    async with open_desk(configure(home, model), clock) as desk:
        database = desk.gateway.services.database
        kept = await desk.gateway.conversations.get(
            await chats.conversation_of(database, ELSEWHERE.chat)
        )
        await kept.transcript.append({"role": "user", "content": "the gate code is 4471"})
        code = await people.issue(database, "link", ELSEWHERE, clock.now(), 600)
        model.script = [slowly]
        await desk.post("before")
        await until(lambda: model.turns)
        for text in (f"/link {code}", "first", "/title Both"):
            await desk.post(text)
        for text, delay in [("Tea", 0), ("Later", 60)]:
            due = Incoming(Chat("console", "a"), "", "1", "Ada", text, 0, scheduled="reminder")
            await reminders.add(database, 2, reminders.Reminder(due, clock.now() + delay, "UTC"))
        await desk.gateway.frontend.reminders.fire_due()
        may_answer.set()
        await desk.host.idle()
        clock.time += 60
        await desk.gateway.frontend.reminders.fire_due()
        await desk.host.idle()
    openings = [text.partition(" this")[0] for text in desk.sent]
    assert openings == ["Slowly.", "Linked:", "re: first", "Title: Both", "Tea", "Later"]
    assert "4471" in model.turns[-1].text
    assert query(home, "SELECT conversation_id FROM sessions WHERE end_reason IS NULL") == [(1,)]


async def test_a_message_follows_a_group_that_moves_while_it_waits(home, model):
    old, new = Chat("console", "a"), Chat("console", "b")
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("the gate code is 4471")
        database = desk.gateway.services.database
        item = await inbox.accept(database, Incoming(new, "key", "1", "Ada", "hello", 0))
        await chats.move(database, old, new)
        assert await desk.gateway.dispatcher.drain(item.conversation_id) == 1
        assert await desk.gateway.dispatcher.drain(1) is None
    assert "4471" in model.turns[-1].text and "hello" in model.turns[-1].last.text
