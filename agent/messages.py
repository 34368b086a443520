"""The one message shape: OpenAI chat form plus a few keys of ours. Messages are never mutated."""

import codecs
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal, NotRequired, Required, TypedDict, cast

Json = dict[str, Any]

_SLICE_CHARS = 20_000  # A codec holds the GIL, and is slow on lone surrogates.


class Function(TypedDict):
    """The tool that a call names, and its arguments as JSON text."""

    name: str
    arguments: str


class ToolCall(TypedDict):
    """The model's request to run a tool. The result quotes its `id` as `tool_call_id`."""

    id: str
    type: str
    function: Function


class ProviderData(TypedDict, total=False):
    """The opaque part of a reply, such as signed reasoning, that its server wants back.

    It is sent to that server, the `issuer`, and to nobody else.
    """

    issuer: Required[str]
    items: list[Json]  # The reply exactly as it came, sent in place of content and tool calls.
    fields: Json  # Keys to send beside the content.
    call_fields: dict[str, Json]  # Keys to send beside each tool call, by its id.
    bound: bool  # Signed together with everything before it.
    stale: bool  # Bound, and what came before it has since changed.


class Extracts(TypedDict, total=False):
    """The parts of a summary that code builds in lean mode. Each list has the best first."""

    identifiers: list[tuple[str, float]]  # Each with its score.
    ledger: list[tuple[str, int]]  # Each action, and how often it was taken.
    words: list[str]  # The opening of each of the user's earlier requests.


class Standing(TypedDict):
    """A conversation's pinned rules, goal, persona and facts, which outlast any compaction."""

    pins: list[str]
    goal: str
    persona: str
    facts: list[str]  # The newest first.
    forgotten: int  # How many facts have been removed on request.


NO_STANDING = Standing(pins=[], goal="", persona="", facts=[], forgotten=0)


class SummaryData(TypedDict):
    """The parts that a summary is rendered from, which it hands on to the next compaction."""

    body: str  # The model's part, without the parts that code writes.
    digest: NotRequired[list[str]]  # Lines that stand in for what no model has summarised yet.
    gap: NotRequired[list[int]]  # The first and last id of those messages.
    traces: NotRequired[Extracts]  # The extracts, under the key that stored messages have.
    nodes: NotRequired[list[int]]  # The unmerged nodes of the lossless engine, oldest first.


class Message(TypedDict, total=False):
    """One message of a conversation.

    The first group of keys is OpenAI's chat form. The second is ours: a provider folds those into
    the content or leaves them out. A "stand-in" is a shortened copy that the model sees in place of
    the stored original.
    """

    role: Required[str]
    content: str | list[Json] | None
    tool_calls: list[ToolCall]
    tool_call_id: str
    name: str
    cache_control: Json

    id: int  # The original's id. A shortened stand-in keeps it.
    origin: Literal["person", "overheard", "scheduled", "summary", "note"]
    at: float
    speaker: str
    sender: str  # The platform and the person's id there.
    attached: str  # What came with it and is not the speaker's own words: quotes and files.
    images: list[str]  # As data URLs.
    header: str  # Time and speaker as the model sees them, fixed on arrival.
    recalled: str  # Quotations from compacted messages, shown after the text.
    brief: str  # A tool's one-line account of its result.
    is_error: bool
    refused: bool  # A filter or a failure has withdrawn it, so no model is shown it again.
    undone: bool  # A person has taken it back, so no model is shown it again.
    withdrawn: int  # On the note that stands for a refused turn: the id of its request, or 0.
    full_length: int  # On a stand-in: how many characters the original has.
    clipped: bool  # On a stand-in: it shows the start and end of a message too large to fit.
    summary: SummaryData
    standing: Standing  # What the model has been told, up to and including this message.
    provider_data: ProviderData


Round = list[Message]  # One message, followed by the results of any tool calls that it makes.


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n\n".join(part["text"] for part in content if part.get("text"))


def calls_of(message: Message) -> list[ToolCall]:
    return message.get("tool_calls") or []


def full_text(message: Message) -> str:
    """The text followed by the tool calls, as a reader or a search sees the message."""
    calls = [_describe_call(call) for call in calls_of(message)]
    return "\n".join(filter(None, [text_of(message), message.get("attached"), *calls]))


def _describe_call(call: ToolCall) -> str:
    values = [
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in (arguments_of(call) or {}).items()
    ]
    return f"{call['function']['name']}({', '.join(values)})"


def tool_call(call_id: str, name: str, arguments: str) -> ToolCall:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def arguments_of(call: ToolCall) -> Json | None:
    """The call's arguments, or None unless they are a JSON object."""
    try:
        arguments = json.loads(call["function"]["arguments"], parse_constant=_refuse_constant)
    except (ValueError, TypeError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def strings_in(value: Any) -> Iterator[str]:
    """Every text and number inside some JSON."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from strings_in(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _refuse_constant(constant: str) -> None:
    """Reject NaN and Infinity, which Python's parser would accept."""
    raise ValueError(f"{constant} is not JSON")


def note(role: str, text: str) -> Message:
    """A message that code wrote."""
    return {"role": role, "content": text, "origin": "note"}


def is_request(message: Message) -> bool:
    """Whether this asks for an answer. With no origin, as from elsewhere, any user message does."""
    return message["role"] == "user" and message.get("origin", "person") in ("person", "scheduled")


def is_by_person(message: Message) -> bool:
    """Whether a person wrote it, to the agent or to others in a group."""
    return message["role"] == "user" and message.get("origin", "person") in ("person", "overheard")


def is_checkpoint(message: Message) -> bool:
    """Whether it holds a server's encrypted compaction of everything before it."""
    items = message.get("provider_data", {}).get("items", [])
    return any(item.get("type") == "compaction" for item in items)


def latest_requests(messages: Sequence[Message], count: int = 1) -> list[Message]:
    return [message for message in messages if is_request(message)][-count:] if count else []


def rounds(messages: Iterable[Message]) -> list[Round]:
    """Group each tool call with its results. History is only ever cut between rounds."""
    grouped: list[Round] = []
    for message in messages:
        if message["role"] == "tool" and grouped:
            grouped[-1].append(message)
        else:
            grouped.append([message])
    return grouped


def flatten(grouped: Iterable[Round]) -> list[Message]:
    return list(chain.from_iterable(grouped))


def without(message: Message, *keys: str) -> Message:
    return cast(Message, {key: value for key, value in message.items() if key not in keys})


def edit(message: Message, **changes: Any) -> Message:
    """A copy with `changes`, and without the reply as the server sent it.

    That record is sent in place of the content, so it would undo the change.
    """
    if "items" in message.get("provider_data", {}):
        message = without(message, "provider_data")
    return cast(Message, {**message, **changes})


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 cannot."""
    if text.isascii():
        return text
    slices = (text[start : start + _SLICE_CHARS] for start in range(0, len(text), _SLICE_CHARS))
    encoded = (each.encode("utf-16-le", "surrogatepass") for each in slices)
    return "".join(codecs.iterdecode(encoded, "utf-16-le", "replace"))
