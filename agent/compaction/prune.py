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
_LONGEST_KEPT = 200


def prune(messages: Sequence[Message], later: Sequence[Message] = ()) -> list[Message]:
    """Shorten `messages`. Of identical outputs the newest stays, even if it is in `later`."""
    newest = {_hash(m): m for m in [*messages, *later] if m["role"] == "tool"}
    return [
        _prune_result(message, newest[_hash(message)])
        if message["role"] == "tool"
        else shorten_arguments(message, _LONGEST_KEPT)
        for message in messages
    ]


def _hash(message: Message) -> bytes:
    return hashlib.sha256(text_of(message).encode(errors="replace")).digest()


def _prune_result(result: Message, newest: Message) -> Message:
    text = text_of(result)
    if newest is not result and "full_length" not in result:
        where = f"message {newest['id']}" if "id" in newest else f"call {newest['tool_call_id']}"
        if len(reference := f"[Same output as {where}]") < len(text):
            return shortened_copy(result, reference)
    return shortened_copy(result, _line(result)) if len(text) > _LONGEST_KEPT else result


def _line(result: Message) -> str:
    if "brief" not in result:
        return CLEARED
    where = f"; the original is message {result['id']}" if "id" in result else ""
    return f"[{result['brief']}; {_full_length(result):,} characters{where}]"


def _full_length(message: Message) -> int:
    return message.get("full_length", len(text_of(message)))


def shortened_copy(message: Message, text: str) -> Message:
    return edit(without(message, "clipped"), content=text, full_length=_full_length(message))


def shorten_arguments(message: Message, longest: int) -> Message:
    """Cut the strings inside each call's arguments, which stay valid JSON."""
    calls = [_shorten_call(call, longest) for call in calls_of(message)]
    return message if calls == calls_of(message) else edit(message, tool_calls=calls)


def _shorten_call(call: ToolCall, longest: int) -> ToolCall:
    if len(call["function"]["arguments"]) <= longest:
        return call
    arguments = arguments_of(call) or {}
    shorter = _cut_strings(arguments, longest) if longest else {}
    if shorter == arguments:
        return call
    return tool_call(call["id"], call["function"]["name"], json.dumps(shorter, ensure_ascii=False))


def _cut_strings(value: Any, longest: int) -> Any:
    match value:
        case str() if len(value) > longest:
            return value[: longest - 1] + "…"
        case list():
            return [_cut_strings(item, longest) for item in value]
        case dict():
            return {key: _cut_strings(item, longest) for key, item in value.items()}
    return value
