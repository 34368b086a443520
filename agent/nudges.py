"""Replies that are neither an answer nor a call, and what the model is told when asked again."""

from collections.abc import Sequence
from dataclasses import replace

from agent.messages import Json, Message, note, text_of
from agent.providers.inline_calls import is_failed_call, strip_calls
from agent.providers.wire import Reply

_WAS_EMPTY = "[Your reply was empty. Answer the user now, in words.]"
_WAS_TEXT = (
    "[You wrote a tool call as text, so nothing ran and the user saw nothing. Make a real call to "
    "one of your tools. If the text was meant for the user, send it again.]"
)
_WAS_PARTLY_TEXT = (
    "[You wrote a tool call as text, so nothing ran. The user has been sent your other words. "
    "Make a real call to one of your tools now.]"
)
_NUDGES = (_WAS_EMPTY, _WAS_TEXT, _WAS_PARTLY_TEXT)
_DID_NOT_RUN = "[The model wrote a tool call as text, so it did not run.]"


def nudge_for(reply: Reply, tools: Sequence[Json]) -> list[Message]:
    """The exchange to store before the model is asked again. It is empty if the reply will do."""
    if reply.calls or reply.stop != "end":
        return []
    if not reply.text.strip():
        return [note("assistant", "…"), note("user", _WAS_EMPTY)]
    if tools and is_failed_call(reply.text, tools):
        told = _WAS_PARTLY_TEXT if words_beside_failed_call(reply, tools) else _WAS_TEXT
        return [note("assistant", text_of(reply.message)), note("user", told)]
    return []


def words_beside_failed_call(reply: Reply, tools: Sequence[Json]) -> str:
    """What a reply says to the user, apart from a call that is marked up in its text."""
    text = text_of(reply.message)
    words = strip_calls(text, tools)
    return "" if words == text else words.strip()


def is_nudge(message: Message) -> bool:
    return message.get("origin") == "note" and text_of(message) in _NUDGES


def without_failed_call(reply: Reply, tools: Sequence[Json]) -> Reply:
    """The reply with the markup of a call cut from its text, and a note if no real call came."""
    text = strip_calls(reply.text, tools) if tools else reply.text
    if text == reply.text:
        return reply
    return replace(reply, text=text if reply.calls else f"{text.strip()}\n\n{_DID_NOT_RUN}")
