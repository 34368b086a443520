"""Tools, and running the calls that a model makes to them."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from agent.errors import ThreadkeepError
from agent.messages import Json, Message, ToolCall, arguments_of, replace_surrogates
from agent.redaction import hide_known

log = logging.getLogger(__name__)

# Puts a question to the person whose turn it is, and raises ToolError unless they agree.
Approve = Callable[[str], Awaitable[None]]

_LONGEST_BRIEF = 120
_LONGEST_PAGE = 40_000
_MOST_AT_ONCE = 8
_BLANK_SCHEMA: Json = {
    "name": "",
    "description": "",
    "parameters": {"type": "object", "properties": {}},
}


class ToolError(Exception):
    """A failure that the model can act on."""


@dataclass(frozen=True)
class ToolResult:
    text: str
    brief: str = ""  # What ran and how it ended. It stands for the text once that is pruned.
    is_error: bool = False

    @classmethod
    def error(cls, text: str, tool: str = "the call") -> Self:
        return cls(f"Error: {text}", f"{tool} failed: {text}", is_error=True)

    def answering(self, call: ToolCall) -> Message:
        name, text = call["function"]["name"], hide_known(replace_surrogates(self.text))
        message: Message = {
            "role": "tool",
            "tool_call_id": call["id"],
            "name": name,
            "content": text,
        }
        if self.brief:
            message["brief"] = " ".join(hide_known(self.brief).split())[:_LONGEST_BRIEF]
        if self.is_error:
            message["is_error"] = True
        return message


@dataclass(frozen=True)
class Tool:
    schema: Json  # Bare name, description and parameters.
    run: Callable[[Json], Awaitable[ToolResult]]
    read_only: bool = False


def read_only(made: Tool) -> Tool:
    return replace(made, read_only=True)


def tool(function: Callable[..., Awaitable[ToolResult]]) -> Tool:
    """Make a tool from a function's name, docstring and annotated parameters."""
    if (code := function.__code__) not in _described:  # Each conversation makes its own closures.
        _described[code] = _describe(function)
    model, parameters = _described[code]

    async def run(arguments: Json) -> ToolResult:
        given = {name: value for name, value in arguments.items() if value is not None}
        return await function(**dict(model.model_validate(given)))

    description = " ".join((function.__doc__ or "").split())
    return Tool(
        {"name": function.__name__, "description": description, "parameters": parameters}, run
    )


_described: dict[object, tuple[type[BaseModel], Json]] = {}


def _describe(function: Callable[..., object]) -> tuple[type[BaseModel], Json]:
    fields: dict[str, Any] = {
        name: (p.annotation, ... if p.default is p.empty else p.default)
        for name, p in inspect.signature(function).parameters.items()
    }
    model = create_model(
        function.__name__, __config__=ConfigDict(coerce_numbers_to_str=True), **fields
    )
    parameters = model.model_json_schema()
    for described in (parameters, *parameters["properties"].values()):
        described.pop("title")
        described.pop("default", None)
    return model, parameters


class ToolRegistry:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {each.schema["name"]: each for each in tools}
        self.schemas = [_BLANK_SCHEMA | each.schema for each in self._tools.values()]

    def batches(self, calls: Iterable[ToolCall]) -> Iterator[list[ToolCall]]:
        """The calls in order, in groups that may run at once."""
        readers = {name for name, each in self._tools.items() if each.read_only}
        for reads, group in groupby(calls, key=lambda call: call["function"]["name"] in readers):
            alike, size = list(group), _MOST_AT_ONCE if reads else 1
            yield from (alike[i : i + size] for i in range(0, len(alike), size))

    async def run(self, call: ToolCall) -> ToolResult:
        """Whatever goes wrong comes back as a result, so that the model can try again."""
        name, arguments = call["function"]["name"], arguments_of(call)
        if name not in self._tools:
            return ToolResult.error(f"No such tool. There are: {', '.join(self._tools)}.", name)
        if arguments is None:
            return ToolResult.error("The arguments were not a JSON object, so nothing ran.", name)
        try:
            return await self._tools[name].run(arguments)
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
            return ToolResult.error("; ".join(problems), name)
        except (ToolError, ThreadkeepError) as error:
            return ToolResult.error(str(error), name)
        except Exception as error:
            log.exception("The %s tool failed.", name)
            return ToolResult.error(f"The tool failed with {type(error).__name__}.", name)


def page_size(window: int) -> int:
    """In characters: about an eighth of the window."""
    return min(window // 2, _LONGEST_PAGE)


def page(text: str, offset: int, size: int) -> str:
    """Part of a long text, and how to get the next part."""
    if offset > len(text):
        raise ToolError(f"The offset is past the end; there are {len(text)} characters.")
    end = offset + size
    if end >= len(text):
        return text[offset:]
    return f"{text[offset:end]}\n[{len(text) - end} more characters: go on with offset={end}]"
