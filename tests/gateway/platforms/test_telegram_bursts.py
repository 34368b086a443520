"""One chat's burst of messages is stored and joined in few writes, so the others hardly wait."""

from unittest.mock import Mock

import pytest

from gateway.store.db.writer import Writer
from tests.fakes.server import until
from tests.support import query

GROUP = -100


@pytest.fixture
def writes(monkeypatch):
    counted = Mock()
    run = Writer.run
    monkeypatch.setattr(Writer, "run", lambda *given: (counted(), run(*given))[1])
    return counted


async def test_a_paste_of_many_parts_is_one_message_however_long_it_took_to_send(
    model, telegram, running, writes
):
    parts = [f"part {number:02} ".ljust(4_096, "x") for number in range(25)]
    for second, part in enumerate([*parts, "the end"]):
        telegram.say(part, date=1_700_000_000 + second)
    async with running() as gateway:
        await until(lambda: telegram.sent)
        await gateway.intake.idle()
    [turn] = model.turns
    assert "".join([*parts, "the end"]) in turn.text
    assert writes.call_count < len(parts)


async def test_a_burst_keeps_its_order_its_commands_and_its_limits(home, telegram, running):
    first = telegram.say("one", chat=GROUP)
    telegram.say("a stranger's", chat=GROUP, user=666)
    telegram.deliver(first)
    telegram.say("two", chat=GROUP)
    for text in ("/title Plans", "@keep_bot three", "@keep_bot four"):
        telegram.say(text, chat=GROUP)
    async with running(limits={"messages_per_hour": 2}) as gateway:
        await until(lambda: not telegram.pending)
        await gateway.intake.idle()
    stored = query(home, "SELECT content FROM messages WHERE role = 'user' ORDER BY id")
    assert [text for [text] in stored] == ["one", "two", "three", "four"]
    assert sum("Plans" in text for text in telegram.texts) == 1
    assert sum("messages_per_hour" in text for text in telegram.texts) == 1
