"""A row in the table is all that a new command takes."""

import asyncio
import re

import pytest

from gateway.commands import session
from gateway.commands.table import COMMANDS, Command, MidTurn
from tests.fakes.server import until
from tests.support import ROOT, configure, open_desk


def test_a_command_has_a_handler_unless_it_answers_an_approval():
    for command in COMMANDS.values():
        assert (command.handler is None) == (command.mid_turn in (MidTurn.APPROVE, MidTurn.DENY))


@pytest.fixture
def halt(monkeypatch):
    row = Command("halt", "", "Stop too", session.stop, mid_turn=MidTurn.INTERRUPT)
    monkeypatch.setitem(COMMANDS, "halt", row)


async def test_the_flag_alone_ends_a_turn_and_passes_the_rate_limit(home, model, halt):
    model.script = [lambda seen: asyncio.Event().wait()]
    async with open_desk(configure(home, model, limits={"messages_per_hour": 1})) as desk:
        await desk.post("slow")
        await until(lambda: model.turns)
        assert await desk.ask("/halt") == "Stopped."


async def test_the_flag_alone_keeps_it_from_being_joined_to_a_paste(home, model, clock, halt):
    posted = asyncio.Event()
    clock.sleep = lambda seconds: posted.wait()
    async with open_desk(configure(home, model), clock) as desk:
        await desk.post("x" * 4_096, may_continue=True)
        await desk.post("/halt")
        posted.set()
        await desk.host.idle()
    assert desk.sent == ["Stopped."] and model.turns == []


async def test_the_manuals_command_gets_the_parts_that_it_names(home, model, monkeypatch):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    handler, row = re.findall(r"```python\n(.*?)```", page.partition("## A command")[2], re.DOTALL)[
        :2
    ]
    names = {"Command": Command}
    exec(handler, names)
    monkeypatch.setattr(session, "time", names["time"], raising=False)
    monkeypatch.setitem(COMMANDS, "time", eval(row, names | {"session": session}))
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("/timezone Tokyo")
        assert await desk.ask("/time") == "It is 17:00."
        assert "/time – Show the time" in await desk.ask("/help")
