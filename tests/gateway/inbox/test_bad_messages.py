"""A message that cannot be answered costs its chat nothing else."""

import asyncio

import pytest

from gateway.envelopes import Attachment
from gateway.platforms.base import TryLater
from gateway.store import rows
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
