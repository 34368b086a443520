"""A message that cannot be answered costs its chat nothing else."""

import asyncio

import pytest

from gateway.envelopes import Attachment
from gateway.platforms.base import TryLater
from gateway.store import rows
from gateway.store.transcript import StoredTranscript
from tests.fakes.models import Fail, call
from tests.fakes.server import until
from tests.gateway.inbox.test_set_aside import aside, failing_on, retry_all
from tests.support import Desk, configure, open_desk, query

pytestmark = pytest.mark.usefixtures("either_database")

OVERHEARD = {"addressed": False, "sender": "2"}
FILE = (Attachment("file", "a.txt"),)


async def test_later_talk_that_cannot_be_stored_is_not_charged_to_the_running_turn(
    home, model, monkeypatch
):
    async def look(seen):
        await desk.post("overheard poison", **OVERHEARD)
        return call("list_files")

    monkeypatch.setattr(rows, "add", failing_on("poison", ValueError(), rows.add))
    model.script = [look, call("session_search", query="x"), "Done."]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("a good question")
        assert desk.sent == ["Done."] and len(await aside(desk)) == 1


# Downloads


@pytest.fixture
def outage(monkeypatch):
    """Downloads fail until `outage` has been emptied, and so does the probe."""
    failures = [TryLater("502")] * 100

    async def download(self, attachment):
        if failures:
            raise failures.pop()
        return b"The code is 4471."

    async def typing(self, chat_id):
        if failures:
            raise failures[0]

    monkeypatch.setattr(Desk, "download", download)
    monkeypatch.setattr(Desk, "typing", typing)
    return failures


async def test_a_download_waits_out_an_outage(home, model, outage):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("see", attachments=FILE)
    assert len(desk.sent) == 1 and "4471" in model.turns[0].last.text


async def test_stop_ends_the_wait_for_a_download(home, model, outage):
    outage *= 10_000
    async with open_desk(configure(home, model)) as desk:
        await desk.post("see", attachments=FILE)
        await until(lambda: len(desk.clock.slept) > 40)
        assert await desk.ask("/stop") == "Stopped."
        assert await desk.ask("next") == "re: next" and outage


async def test_a_file_that_alone_keeps_failing_is_left_out(home, model, monkeypatch):
    monkeypatch.setattr(Desk, "download", failing_on("a.txt", TryLater("timed out"), None))
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("see", attachments=FILE)
    assert "The download failed" in desk.sent[0] and len(desk.sent) == 2


# Before the turn


async def test_parts_that_cannot_be_joined_are_answered_apart(home, model, monkeypatch):
    monkeypatch.setattr("gateway.conversation.multipart.Multipart._parts_of", None)
    async with open_desk(configure(home, model)) as desk:
        assert await desk.ask("one", album="x") == "re: one"
        assert await desk.ask("two", album="x") == "re: two"


async def test_overheard_talk_that_is_cut_short_every_time_is_set_aside_alone(
    home, model, monkeypatch
):
    config, begun, real = configure(home, model), [], StoredTranscript.take_in

    async def take_in(self, arrivals):
        if "poison" in repr(arrivals):
            begun.append(1)
            await asyncio.Event().wait()
        await real(self, arrivals)

    monkeypatch.setattr(StoredTranscript, "take_in", take_in)
    for attempt in range(1, 9):
        async with open_desk(config) as desk:
            if attempt == 1:
                await desk.post("poison", **OVERHEARD)
                await desk.post("small talk", **OVERHEARD)
            await until(lambda attempt=attempt: len(begun) == attempt)
    async with open_desk(config) as desk:
        await desk.ask("next")
        [(_, reason)] = await aside(desk)
    assert "restarted several times" in reason and desk.sent == ["re: next"]
    assert "small talk" in model.turns[0].text
