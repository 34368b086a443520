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
from agent.tools.schemas import mend_schemas

log = logging.getLogger(__name__)

# Puts a question to the person whose turn it is, and raises ToolError unless they agree.
Approve = Callable[[str], Awaitable[None]]

_MAX_BRIEF_CHARS = 120
_MAX_PAGE_CHARS = 40_000
_MAX_PARALLEL_CALLS = 8


class ToolError(Exception):
    """A failure that the model can act on."""


@dataclass(frozen=True)
class ToolResult:
    """What a tool returns to the model."""

    text: str
    brief: str = ""  # What ran and how it ended. It stands for the text once that is pruned.
    is_error: bool = False

    @classmethod
    def error(cls, text: str, tool: str = "the call") -> Self:
        """The result of a call that failed for this reason."""
        return cls(f"Error: {text}", f"{tool} failed: {text}", is_error=True)

    def to_message(self, call: ToolCall) -> Message:
        """The result as the tool message that answers `call`, with known secrets masked."""
        message: Message = {
            "role": "tool",
            "tool_call_id": call["id"],
            "name": call["function"]["name"],
            "content": hide_known(replace_surrogates(self.text)),
        }
        if self.brief:
            message["brief"] = " ".join(hide_known(self.brief).split())[:_MAX_BRIEF_CHARS]
        if self.is_error:
            message["is_error"] = True
        return message


@dataclass(frozen=True)
class Tool:
    """Something that the model can call: its schema, and the function that runs it."""

    schema: Json  # Bare name, description and parameters.
    run: Callable[[Json], Awaitable[ToolResult]]
    read_only: bool = False


def read_only(made: Tool) -> Tool:
    """Mark a tool as having no side effects, so that its calls may run side by side."""
    return replace(made, read_only=True)


def tool(function: Callable[..., Awaitable[ToolResult]]) -> Tool:
    """Make a tool from a function's name, docstring and annotated parameters."""
    code = function.__code__  # Each conversation makes its own closures, which share their code.
    if code not in _signature_cache:
        _signature_cache[code] = _read_signature(function)
    model, parameters = _signature_cache[code]

    async def run(arguments: Json) -> ToolResult:
        given = {name: value for name, value in arguments.items() if value is not None}
        return await function(**dict(model.model_validate(given)))

    description = " ".join((function.__doc__ or "").split())
    return Tool(
        {"name": function.__name__, "description": description, "parameters": parameters}, run
    )


_signature_cache: dict[object, tuple[type[BaseModel], Json]] = {}


def _read_signature(function: Callable[..., object]) -> tuple[type[BaseModel], Json]:
    """A function's parameters, as a model that validates them and as a compact JSON schema."""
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
    """The tools that a model is offered, by name. It runs the calls to them.

    Every schema is mended on the way in, so a tool may be offered under another name than its own.
    """

    def __init__(self, tools: Iterable[Tool]) -> None:
        given = list(tools)
        mended = mend_schemas(each.schema for each in given)
        self.schemas = [each.schema for each in mended]
        self._mended = {each.schema["name"]: each for each in mended}
        self._tools = dict(zip(self._mended, given, strict=True))

    def batches(self, calls: Iterable[ToolCall]) -> Iterator[list[ToolCall]]:
        """The calls in order, in groups that may run at once."""
        readers = {name for name, each in self._tools.items() if each.read_only}
        for reads, group in groupby(calls, key=lambda call: call["function"]["name"] in readers):
            alike = list(group)
            size = _MAX_PARALLEL_CALLS if reads else 1
            yield from (alike[i : i + size] for i in range(0, len(alike), size))

    async def run(self, call: ToolCall) -> ToolResult:
        """Run one call. Whatever goes wrong comes back as a result, so that the model can retry."""
        name = call["function"]["name"]
        arguments = arguments_of(call)
        if name not in self._tools:
            return ToolResult.error(f"No such tool. There are: {', '.join(self._tools)}.", name)
        if arguments is None:
            return ToolResult.error("The arguments were not a JSON object, so nothing ran.", name)
        try:
            return await self._tools[name].run(self._mended[name].restore(arguments))
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
            return ToolResult.error("; ".join(problems), name)
        except (ToolError, ThreadkeepError) as error:
            return ToolResult.error(str(error), name)
        except Exception as error:
            log.exception("The %s tool failed.", name)
            return ToolResult.error(f"The tool failed with {type(error).__name__}.", name)


def page_size(window: int) -> int:
    """The characters in one page of a long result: about an eighth of the window."""
    return min(window // 2, _MAX_PAGE_CHARS)


def page(text: str, offset: int, size: int) -> str:
    """Part of a long text, and how to get the next part."""
    return with_page_footer(text[offset : offset + size], offset, len(text))


def with_page_footer(part: str, offset: int, length: int) -> str:
    """The same, for a part that is already cut from a text of `length` characters."""
    if offset > length:
        raise ToolError(f"The offset is past the end; there are {length} characters.")
    end = offset + len(part)
    if end >= length:
        return part
    return f"{part}\n[{length - end} more characters: go on with offset={end}]"
