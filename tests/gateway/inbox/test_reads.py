"""An ordinary turn gets what it needs from its own writes, and never acts on a stale copy."""

import re

import pytest
from sqlalchemy import Engine, event

from gateway.delivery.sender import Delivery
from gateway.envelopes import Chat, Post
from gateway.store import outbox
from tests.fakes.server import until
from tests.support import Desk, configure, open_desk

pytestmark = pytest.mark.usefixtures("either_database")


@pytest.fixture
def reads():
    """The statements that have gone through the asyncio engine, apart from the polls."""
    seen = []

    def note(sql, cursor, statement, *_):
        is_poll = re.search("FROM (reminders|set_aside)|^SELECT DISTINCT", statement)
        if sql.dialect.is_async and not is_poll:
            seen.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    yield seen
    event.remove(Engine, "before_cursor_execute", note)


async def test_an_ordinary_turn_reads_nothing_by_itself(home, model, reads):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("first")
        await desk.ask("/pin Be brief.")
        assert reads
        reads.clear()
        await desk.ask("overheard", addressed=False)
        assert await desk.ask("second") == "re: second"
        assert reads == []
    assert "Be brief." in model.turns[-1].text and "overheard" in model.turns[-1].text


async def test_messages_that_arrive_together_are_each_answered_once_and_in_order(home, model):
    async with open_desk(configure(home, model)) as desk:
        for text in ("one", "/timezone Tokyo", "two", "three"):
            await desk.post(text, sender=text)
        await desk.host.idle()
    assert [text[:9] for text in desk.sent] == ["re: one", "Time zone", "re: two", "re: three"]
    assert "JST" in model.turns[1].last.text


async def test_a_post_that_is_sent_before_its_write_returns_is_not_sent_again(database, clock):
    desk, chat = Desk(), Chat("console", "a")
    delivery = Delivery(database, {"console": desk}, clock, streaming=False)

    async def slow_write():
        await outbox.post(database, chat, [Post("once")])
        unsent = await outbox.unsent(database, chat)
        await delivery.resume()
        await until(lambda: desk.sent)
        await delivery.idle()
        return unsent

    await delivery.wake_after(chat, slow_write())
    await delivery.idle()
    assert desk.sent == ["once"]
