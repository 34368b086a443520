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

_LARGEST_FILE = 200_000_000
_SPACE = re.compile(r"[\s\ufeff]*")
_EXPECTED = 'Give a list of messages, an object with "messages", or one of those on each line.'


@dataclass(frozen=True)
class Recording:
    name: str
    system: Message | None
    messages: list[Message]
    tools: list[Json]
    among: int = 1  # How many conversations the file holds.


class _Loose(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Function(_Loose):
    name: str
    arguments: str | Json | None = None


class _RecordedToolCall(_Loose):
    id: str | None = None
    function: _Function


class _Said(_Loose):
    role: Annotated[
        Literal["system", "developer", "user", "assistant", "tool", "function"],
        BeforeValidator(lambda role: role.strip().lower() if isinstance(role, str) else role),
    ]
    content: str | list[Json | str] | None = None
    name: str | None = None
    tool_calls: list[_RecordedToolCall] | None = None
    function_call: _Function | None = None
    tool_call_id: str | None = None
    time: datetime | None = Field(None, validation_alias=AliasChoices("timestamp", "created_at"))


def read_recording(path: Path, number: int = 1) -> Recording:
    conversations = _conversations(list(_values(path)))
    if not conversations:
        raise ThreadkeepError(f"{path} has no messages. {_EXPECTED}")
    if not 1 <= number <= len(conversations):
        raise ThreadkeepError(
            f"{path} has no conversation {number}; the last is {len(conversations)}."
        )
    chosen = conversations[number - 1]
    said = [_checked(each, f"{path}, message {n}") for n, each in enumerate(chosen["messages"], 1)]
    messages = repair(list(_converted(said)))
    system = messages.pop(0) if messages and messages[0]["role"] == "system" else None
    if not any(message["role"] == "assistant" for message in messages):
        raise ThreadkeepError(f"{path} has no assistant message, so there is no request to replay.")
    return Recording(path.name, system, messages, _tools(chosen), len(conversations))


def _values(path: Path) -> Iterator[Any]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ThreadkeepError(f"{path} is over {_LARGEST_FILE // 10**6} MB. Split it.")
        data = path.read_bytes()
        text, decoder, end = data.decode(json.detect_encoding(data)), json.JSONDecoder(), 0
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


def _conversations(values: list[Any]) -> list[Json]:
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    wrapped = [{"messages": value} if isinstance(value, list) else value for value in values]
    if all(isinstance(each, dict) and isinstance(each.get("messages"), list) for each in wrapped):
        return wrapped
    return [{"messages": values}]


def _checked(value: Any, where: str) -> _Said:
    try:
        return _Said.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"] or (problem["loc"] == ("role",) and problem["type"] == "missing"):
            raise ThreadkeepError(f"{where} is not an object with a `role`. {_EXPECTED}") from None
        field = ".".join(map(str, problem["loc"][: 1 if problem["loc"][0] == "content" else 4]))
        raise ThreadkeepError(f"{where}, `{field}`: {problem['msg']}.") from None


def _converted(every: list[_Said]) -> Iterator[Message]:
    unanswered: list[str] = []
    for number, said in enumerate(every):
        message = _message(said, number)
        if message["role"] == "tool":
            call_id = said.tool_call_id or next(iter(unanswered), "")
            if call_id in unanswered:
                unanswered.remove(call_id)
                message["tool_call_id"] = call_id
            else:  # It answers no call, but it did take up room.
                message = note("user", _text(said))
        else:
            unanswered = [call["id"] for call in calls_of(message)]
        yield message


def _message(said: _Said, number: int) -> Message:
    role = {"developer": "system", "function": "tool"}.get(said.role, said.role)
    if role == "system" and number:
        return note("user", _text(said))
    message: Message = {"role": role, "content": _text(said)}
    if role == "user":
        message["origin"] = "person"
    if said.name and role != "tool":
        message["speaker"] = said.name
    if said.time:
        message["at"] = said.time.replace(tzinfo=said.time.tzinfo or UTC).timestamp()
    calls = said.tool_calls or (
        [_RecordedToolCall(function=said.function_call)] if said.function_call else []
    )
    if calls and role == "assistant":
        message["tool_calls"] = [_call(call, f"call_{number}_{i}") for i, call in enumerate(calls)]
    return message


def _text(said: _Said) -> str:
    parts = said.content if isinstance(said.content, list) else [said.content or ""]
    texts = (p if isinstance(p, str) else p.get("text", f"[{p.get('type')}]") for p in parts)
    return replace_surrogates("\n\n".join(map(str, texts)))


def _call(call: _RecordedToolCall, spare_id: str) -> ToolCall:
    given = call.function.arguments or {}
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return tool_call(call.id or spare_id, call.function.name, arguments)


def _tools(conversation: Json) -> list[Json]:
    listed = conversation.get("tools")
    tools = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    schemas = [each.get("function", each) for each in tools]
    return [
        each for each in schemas if isinstance(each, dict) and isinstance(each.get("name"), str)
    ]
