"""The terminal, as a person at it sees a streamed turn."""

import sys

import pytest

from agent.events import Notice, Said, TextDelta, ToolStarted
from gateway.platforms.base import Part
from gateway.platforms.console import Console

STREAMED = [TextDelta("Seven "), TextDelta("minutes.")]


@pytest.mark.parametrize(
    ("events", "posts"),
    [
        ([Said("Seven minutes."), ToolStarted("remind")], ["Seven minutes."]),
        ([Notice("No tools.")], ["No tools.", "Seven minutes."]),
        ([Notice("No tools."), Said("Seven minutes.")], ["No tools.", "Seven minutes."]),
    ],
)
async def test_what_has_been_streamed_is_not_printed_again(
    tmp_path, monkeypatch, capsys, events, posts
):
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    console = Console(tmp_path)
    for event in [*STREAMED, *events]:
        console.show("terminal", event)
    for text in posts:
        await console.send("terminal", Part(text))
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(posts)
