"""Reading a transcript from elsewhere: OpenAI chat messages, as JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from agent.errors import ThreadkeepError
from agent.history.repair import repair
from agent.messages import Json, Message, ToolCall, calls_of, note, replace_surrogates, tool_call

_MAX_FILE_BYTES = 200_000_000
_SPACE = re.compile(r"[\s\ufeff]*")
_EXPECTED = 'Give a list of messages, an object with "messages", or one of those on each line.'


@dataclass(frozen=True)
class Recording:
    """One conversation from a file, as a valid history that can be replayed."""

    name: str
    system: Message | None
    messages: list[Message]
    tools: list[Json]
    conversations_in_file: int = 1


class _LenientModel(BaseModel):
    """The base of the recorded forms. It takes a number, such as an id, where text is expected."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class _RecordedFunction(_LenientModel):
    """A tool's name and arguments in a file, where the arguments may be text or an object."""

    name: str
    arguments: str | Json | None = None


class _RecordedToolCall(_LenientModel):
    """A tool call in a file, which may lack an id."""

    id: str | None = None
    function: _RecordedFunction


class _RecordedMessage(_LenientModel):
    """A message in a file, in the current OpenAI form or the older one with `function_call`."""

    role: Annotated[
        Literal["system", "developer", "user", "assistant", "tool", "function"],
        BeforeValidator(lambda role: role.strip().lower() if isinstance(role, str) else role),
    ]
    content: str | list[Json | str] | None = None
    name: str | None = None
    tool_calls: list[_RecordedToolCall] | None = None
    function_call: _RecordedFunction | None = None
    tool_call_id: str | None = None
    time: datetime | None = Field(None, validation_alias=AliasChoices("timestamp", "created_at"))


def read_recording(path: Path, number: int = 1) -> Recording:
    """Read the file's conversation with that number, counting from 1, and repair its history.

    Whatever is wrong with the file is raised as a `ThreadkeepError` that says where.
    """
    conversations = _group_conversations(list(_read_json_values(path)))
    if not conversations:
        raise ThreadkeepError(f"{path} has no messages. {_EXPECTED}")
    if not 1 <= number <= len(conversations):
        raise ThreadkeepError(
            f"{path} has no conversation {number}; the last is {len(conversations)}."
        )
    chosen = conversations[number - 1]
    recorded = [
        _validate(each, f"{path}, message {n}") for n, each in enumerate(chosen["messages"], 1)
    ]
    messages = repair(list(_convert_all(recorded)))
    system = messages.pop(0) if messages and messages[0]["role"] == "system" else None
    if not any(message["role"] == "assistant" for message in messages):
        raise ThreadkeepError(f"{path} has no assistant message, so there is no request to replay.")
    return Recording(path.name, system, messages, _read_tool_schemas(chosen), len(conversations))


def _read_json_values(path: Path) -> Iterator[Any]:
    """Yield each top-level JSON value in the file, so that JSON and JSON Lines read alike."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ThreadkeepError(f"{path} is over {_MAX_FILE_BYTES // 10**6} MB. Split it.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        decoder = json.JSONDecoder()
        end = 0
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            value, end = decoder.raw_decode(text, space.end())
            yield value
    except OSError as error:
        raise ThreadkeepError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ThreadkeepError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise ThreadkeepError(f"{path} is nested too deeply. {_EXPECTED}") from error
    except ValueError as error:
        raise ThreadkeepError(f"{path} is not valid JSON: {error}. {_EXPECTED}") from error


def _group_conversations(values: list[Any]) -> list[Json]:
    """Bring the file's values into one form: a list of objects that each have "messages".

    If the values are not all conversations, they are taken as the messages of a single one.
    """
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    wrapped = [{"messages": value} if isinstance(value, list) else value for value in values]
    if all(isinstance(each, dict) and isinstance(each.get("messages"), list) for each in wrapped):
        return wrapped
    return [{"messages": values}]


def _validate(value: Any, where: str) -> _RecordedMessage:
    try:
        return _RecordedMessage.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        location = problem["loc"]
        if not location or (location == ("role",) and problem["type"] == "missing"):
            raise ThreadkeepError(f"{where} is not an object with a `role`. {_EXPECTED}") from None
        # Below this depth, pydantic names the members of a union instead of fields.
        depth = 1 if location[0] == "content" else 4
        field = ".".join(map(str, location[:depth]))
        raise ThreadkeepError(f"{where}, `{field}`: {problem['msg']}.") from None


def _convert_all(recorded_messages: list[_RecordedMessage]) -> Iterator[Message]:
    """Convert messages to our form. A result with no call id answers the first open call."""
    unanswered: list[str] = []
    for number, recorded in enumerate(recorded_messages):
        message = _convert_message(recorded, number)
        if message["role"] == "tool":
            call_id = recorded.tool_call_id or next(iter(unanswered), "")
            if call_id in unanswered:
                unanswered.remove(call_id)
                message["tool_call_id"] = call_id
            else:  # It answers no call, but it did take up room.
                message = note("user", _join_text(recorded))
        else:
            unanswered = [call["id"] for call in calls_of(message)]
        yield message


def _convert_message(recorded: _RecordedMessage, number: int) -> Message:
    role = {"developer": "system", "function": "tool"}.get(recorded.role, recorded.role)
    if role == "system" and number:
        return note("user", _join_text(recorded))
    message: Message = {"role": role, "content": _join_text(recorded)}
    if role == "user":
        message["origin"] = "person"
    if recorded.name and role != "tool":
        message["speaker"] = recorded.name
    if recorded.time:
        message["at"] = recorded.time.replace(tzinfo=recorded.time.tzinfo or UTC).timestamp()
    calls = recorded.tool_calls
    if not calls and recorded.function_call:
        calls = [_RecordedToolCall(function=recorded.function_call)]
    if calls and role == "assistant":
        message["tool_calls"] = [
            _convert_call(call, f"call_{number}_{i}") for i, call in enumerate(calls)
        ]
    return message


def _join_text(recorded: _RecordedMessage) -> str:
    """The content as one text. A part that is not text is named by its type."""
    parts = recorded.content if isinstance(recorded.content, list) else [recorded.content or ""]
    texts = (p if isinstance(p, str) else p.get("text", f"[{p.get('type')}]") for p in parts)
    return replace_surrogates("\n\n".join(map(str, texts)))


def _convert_call(call: _RecordedToolCall, default_id: str) -> ToolCall:
    given = call.function.arguments or {}
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return tool_call(call.id or default_id, call.function.name, arguments)


def _read_tool_schemas(conversation: Json) -> list[Json]:
    """The conversation's tools as bare schemas. Entries of any other form are left out."""
    tools = conversation.get("tools")
    if not isinstance(tools, list):
        return []
    schemas = [tool.get("function", tool) for tool in tools if isinstance(tool, dict)]
    return [
        each for each in schemas if isinstance(each, dict) and isinstance(each.get("name"), str)
    ]
