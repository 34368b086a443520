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
