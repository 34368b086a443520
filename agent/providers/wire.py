"""What every wire protocol takes and gives."""

import json
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from agent.events import TextDelta
from agent.messages import (
    Json,
    Message,
    ProviderData,
    ToolCall,
    is_checkpoint,
    replace_surrogates,
    text_of,
)
from agent.providers.endpoint import Endpoint
from agent.providers.tuning import Effort

Stop = Literal["end", "length", "refusal"]


@dataclass(frozen=True)
class Request:
    """One call to a model, in terms that every wire protocol shares."""

    messages: Sequence[Message]
    tools: Sequence[Json] = ()
    max_tokens: int = 4_096
    cache_ttl: str | None = None  # None sends no cache markers.
    session: str = ""
    retry_seconds: float = 180  # Seconds that may be spent waiting between retries.
    alternating: bool = False  # Some chat templates refuse two user messages in a row.
    compact_at: int | None = None  # Asks the server to compact at this many tokens.
    # `Model` fills these in, from the settings and from what the server has refused.
    reasoning_effort: Effort | None = None
    temperature: float | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    omit: frozenset[str] = frozenset()  # Fields to leave out.


@dataclass(frozen=True)
class Usage:
    """The tokens that one call used, as the server counted them."""

    prompt_tokens: int = 0  # All of it, whether cached or not.
    completion_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # What the server says that it has charged, in US dollars.
    dollars: float | None = field(default=None, compare=False)
    estimated: bool = field(default=False, compare=False)  # The server gave no counts.

    @property
    def tokens(self) -> dict[str, int]:
        """The four counts, by name."""
        return {name: count for name, count in vars(self).items() if name.endswith("_tokens")}


@dataclass(frozen=True)
class Reply:
    """A model's whole answer: its text, its tool calls, why it stopped, and what it used."""

    text: str
    calls: list[ToolCall] = field(default_factory=list)
    stop: Stop = "end"
    usage: Usage = Usage()
    provider_data: ProviderData | None = None
    explanation: str = ""  # Of a refusal, if the server gives one.
    overcome: str = ""  # The last error that this request was changed for.

    @property
    def message(self) -> Message:
        """The reply as a message for the transcript."""
        message: Message = {"role": "assistant", "content": replace_surrogates(self.text)}
        if self.calls:
            message["tool_calls"] = self.calls
        if self.provider_data:
            message["provider_data"] = self.provider_data
        return message


Stream = AsyncGenerator[TextDelta | Reply, None]
Wire = Callable[[Endpoint, Request], Stream]  # A protocol: text deltas, and last the whole reply.

NO_TEXT = "(empty)"  # Sent in place of an empty text, which servers refuse.


def mend_arguments(arguments: Any) -> str:
    """A call's arguments as JSON text, also if they came empty, as an object or encoded twice."""
    text = arguments.strip() if isinstance(arguments, str) else json.dumps(arguments)
    if text.startswith('"'):
        with suppress(ValueError):
            text = json.loads(text)
    return "{}" if text in ("", "null", "[]") else text


def shown_text(message: Message) -> str:
    """A message's text as the model reads it."""
    text = text_of(message)
    if "attached" in message or "recalled" in message:
        text = f"{text}\n{_appended_text(message)}"
    return f"{message['header']}\n{text}" if "header" in message else text


def text_parts(message: Message) -> list[Json]:
    """A message's `shown_text` as text blocks, with any cache marker on its own block."""
    content = message.get("content") or ""
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
    blocks = [
        {"type": "text"} | {key: part[key] for key in ("text", "cache_control") if key in part}
        for part in parts
        if part.get("text", "").strip()
    ]
    if blocks and "header" in message:
        blocks[0]["text"] = f"{message['header']}\n{blocks[0]['text']}"
    appended = _appended_text(message)
    if blocks and appended:
        blocks[-1]["text"] += f"\n{appended}"
    return blocks


def _appended_text(message: Message) -> str:
    """What follows a message's own words: its attachments' text, and recalled passages."""
    return "\n".join(filter(None, [message.get("attached"), message.get("recalled")]))


def from_checkpoint(messages: Sequence[Message], endpoint: Endpoint) -> list[Message]:
    """The messages that this endpoint is sent: those from its own latest checkpoint on.

    A checkpoint is a compaction that the server made. The system prompt and the standing rules
    before it stay, since no compaction may reword them.
    """
    if endpoint.api_mode != "codex_responses":
        return list(messages)
    for start in reversed(range(len(messages))):
        message = messages[start]
        if is_checkpoint(message) and "items" in own_data(message, endpoint):
            kept = [m for m in messages[:start] if m["role"] == "system" or "standing" in m]
            return [*kept, *messages[start:]]
    return list(messages)


def own_data(message: Message, endpoint: Endpoint) -> ProviderData:
    """The message's provider data, if this endpoint issued it."""
    data = message.get("provider_data")
    return data if data and data["issuer"] == endpoint.issuer else {"issuer": endpoint.issuer}
