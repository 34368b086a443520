"""Tool calls that a server has left in the reply's text, as the model wrote them."""

import json
import uuid
from collections.abc import Sequence
from typing import Any

import regex  # Unlike `re`, it releases the GIL while it searches.

from agent.messages import Json, ToolCall, tool_call
from agent.providers.inline_thinking import blank_code

# How models' chat templates begin a call.
MARKERS = (
    "<tool_call>",
    "<tool_calls>",
    "<function_call>",
    "<function_calls>",
    "<function=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<｜tool▁call",
    "<｜DSML｜",
    "<minimax:tool_call>",
)

# A marker is in use if a call's body follows: JSON, another tag, or a name and its arguments.
_BODY = r"(?=\s{0,40}(?:[{\[]|<(?!/)|\Z)|\s{0,40}[\w.▁|｜-]{1,80}(?: ?\{|[\[(<>\n]| name=))"
_MARKER = regex.compile(f"(?:{'|'.join(map(regex.escape, MARKERS))}){_BODY}")
_END_OF_CALL = regex.compile(r"</(?:minimax:)?(?:tool|function)_calls?>")
_WRAPPER = regex.compile(
    r"(?:\s|[;,]|</?(?:tool|function)_calls?>|\[TOOL_CALLS\]|<\|python_tag\|>)*"
)
_NAME_FIRST = regex.compile(r"(?:<function=([\w.-]+)>|([\w.-]+)\[ARGS\])\s*")
_PARAMETER = regex.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>\s*", regex.DOTALL)
_END_OF_FUNCTION = regex.compile(r"(?:\s*</function>)?")
_FENCED = regex.compile(r"```(?:json|tool_\w+)?\n([\[{].*)\n```", regex.DOTALL)
# A line that begins a call with no marker: in JSON, or as Llama writes it in Python.
_BARE_CALL = regex.compile(
    r'^\[?\{\s{0,9}"name": ?"([\w.-]+)",\s{0,9}"(?:arguments|parameters)"|\A\[(\w+)\(',
    regex.MULTILINE,
)
_MAX_CHARS_TO_NAME = 120  # From a marker to the end of the tool's name.
_NAME_KEYS = {"name", "tool", "function"}
_ARGUMENT_KEYS = {"arguments", "parameters", "args", "input"}


def read_calls(text: str, tools: Sequence[Json]) -> list[ToolCall]:
    """The calls that make up the whole text, if each names one of the tools. Otherwise none."""
    written = _parse(text)
    offered = {tool["name"] for tool in tools}
    if not all(name in offered for name, _ in written):
        return []
    return [tool_call(new_call_id(), name, json.dumps(given)) for name, given in written]


def is_failed_call(text: str, tools: Sequence[Json]) -> bool:
    """Whether a text that `read_calls` did not accept was probably meant as a call."""
    blanked = blank_code(text)
    if _MARKER.search(blanked) or _parse(text):
        return True
    if fenced := _FENCED.fullmatch(text.strip()):
        return bool(read_calls(fenced[1], tools))
    names = {match[1] or match[2] for match in _BARE_CALL.finditer(blanked)}
    return any(tool["name"] in names for tool in tools)


def before_call(text: str) -> str:
    """The text up to the first marker of a call."""
    marker = _MARKER.search(blank_code(text))
    return text[: marker.start()] if marker else text


def strip_calls(text: str, tools: Sequence[Json]) -> str:
    """The text without the markup of calls. Examples that name none of the tools stay in prose."""
    blanked = blank_code(text)
    start_of_text = len(text) - len(text.lstrip())
    end_of_text = len(text.rstrip())
    kept = []
    position = 0
    while marker := _MARKER.search(blanked, position):
        closing = _END_OF_CALL.search(blanked, marker.end())
        end = closing.end() if closing else len(text)
        opening = text[marker.start() : marker.end() + _MAX_CHARS_TO_NAME]
        is_all = marker.start() <= start_of_text and end >= end_of_text
        is_call = is_all or any(tool["name"] in opening for tool in tools)
        kept.append(text[position : marker.start() if is_call else end])
        position = end
    return "".join([*kept, text[position:]])


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex}"


def _parse(text: str) -> list[tuple[str, Json]]:
    """Each call's name and arguments, or none if the text holds anything but calls."""
    calls: list[tuple[str, Json]] = []
    position = _skip(_WRAPPER, text, 0)
    try:
        while position < len(text):
            if named := _NAME_FIRST.match(text, position):
                arguments, position = _read_arguments(text, named.end())
                calls.append((named[1] or named[2], arguments))
            else:
                value, position = json.JSONDecoder(strict=False).raw_decode(text, position)
                calls += map(_read_object, value if isinstance(value, list) else [value])
            position = _skip(_WRAPPER, text, position)
    except (ValueError, RecursionError):
        return []
    return calls


def _skip(pattern: regex.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _read_arguments(text: str, position: int) -> tuple[Json, int]:
    """The arguments that follow a tool's name, as JSON or in tags, and where the call ends."""
    arguments: Json = {}
    if text.startswith("{", position):
        arguments, position = json.JSONDecoder(strict=False).raw_decode(text, position)
    while parameter := _PARAMETER.match(text, position):
        arguments[parameter[1]] = parameter[2]
        position = parameter.end()
    return arguments, _skip(_END_OF_FUNCTION, text, position)


def _read_object(value: Any) -> tuple[str, Json]:
    """The name and arguments in a call's JSON. Any other JSON raises ValueError."""
    if not isinstance(value, dict):
        raise ValueError("It is no object.")
    if isinstance(value.get("function"), dict):
        return _read_object(value["function"])
    # These fail unless there is exactly one key of each sort.
    [name_key] = value.keys() & _NAME_KEYS
    [arguments_key] = value.keys() - {name_key, "id", "type"}
    arguments = value[arguments_key]
    if isinstance(arguments, str):
        arguments = json.loads(arguments)
    if arguments_key not in _ARGUMENT_KEYS or not isinstance(arguments, dict):
        raise ValueError("It is no call.")
    return str(value[name_key]), arguments
