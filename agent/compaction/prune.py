"""Phase 1: shorten old tool traffic, with no model call."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from agent.messages import (
    Message,
    ToolCall,
    arguments_of,
    calls_of,
    edit,
    text_of,
    tool_call,
    without,
)

CLEARED = "[Old tool output cleared to save context space]"
_MAX_KEPT_CHARS = 200


def prune(messages: Sequence[Message], later: Sequence[Message] = ()) -> list[Message]:
    """Shorten the tool results and call arguments in `messages`.

    - A result that is repeated becomes a reference to its newest copy, which may be in `later`.
    - Any other long result becomes its tool's one-line account.
    - Long strings in a call's arguments are cut.

    No message is added or removed, so a valid list stays valid. `later` is only read.
    """
    newest = {_hash(m): m for m in [*messages, *later] if m["role"] == "tool"}
    return [
        _prune_result(message, newest[_hash(message)])
        if message["role"] == "tool"
        else shorten_arguments(message, _MAX_KEPT_CHARS)
        for message in messages
    ]


def _hash(message: Message) -> bytes:
    return hashlib.sha256(text_of(message).encode(errors="replace")).digest()


def _prune_result(result: Message, newest: Message) -> Message:
    text = text_of(result)
    if newest is not result and "full_length" not in result:
        where = f"message {newest['id']}" if "id" in newest else f"call {newest['tool_call_id']}"
        reference = f"[Same output as {where}]"
        if len(reference) < len(text):
            return shortened_copy(result, reference)
    if len(text) > _MAX_KEPT_CHARS:
        return shortened_copy(result, _describe_result(result))
    return result


def _describe_result(result: Message) -> str:
    if "brief" not in result:
        return CLEARED
    where = f"; the original is message {result['id']}" if "id" in result else ""
    return f"[{result['brief']}; {_full_length(result):,} characters{where}]"


def _full_length(message: Message) -> int:
    return message.get("full_length", len(text_of(message)))


def shortened_copy(message: Message, text: str) -> Message:
    """A stand-in for the message that shows `text`, and records how long the original is."""
    return edit(without(message, "clipped"), content=text, full_length=_full_length(message))


def shorten_arguments(message: Message, max_chars: int) -> Message:
    """Cut the strings inside each call's arguments, which stay valid JSON. Zero empties them."""
    calls = [_shorten_call(call, max_chars) for call in calls_of(message)]
    return message if calls == calls_of(message) else edit(message, tool_calls=calls)


def _shorten_call(call: ToolCall, max_chars: int) -> ToolCall:
    if len(call["function"]["arguments"]) <= max_chars:
        return call
    arguments = arguments_of(call) or {}
    shorter = _cut_strings(arguments, max_chars) if max_chars else {}
    if shorter == arguments:
        return call
    return tool_call(call["id"], call["function"]["name"], json.dumps(shorter, ensure_ascii=False))


def _cut_strings(value: Any, max_chars: int) -> Any:
    match value:
        case str() if len(value) > max_chars:
            return value[: max_chars - 1] + "…"
        case list():
            return [_cut_strings(item, max_chars) for item in value]
        case dict():
            return {key: _cut_strings(item, max_chars) for key, item in value.items()}
    return value
