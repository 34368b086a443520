"""The chat completions protocol: OpenRouter, Ollama, llama.cpp, vLLM, LM Studio and the like."""

import json
import uuid
from dataclasses import dataclass, field, replace
from itertools import chain, groupby

from agent.events import TextDelta
from agent.messages import Json, Message, ProviderData, calls_of, tool_call
from agent.prompt_caching import apply_anthropic_cache_control, cache_marker
from agent.providers.endpoint import Endpoint
from agent.providers.http import cut_short_error, post_stream
from agent.providers.wire import (
    NO_TEXT,
    Reply,
    Request,
    Stop,
    Stream,
    Usage,
    own_data,
    shown_text,
    text_parts,
)

_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "refusal"}
# Most messages have no other keys than these, and take a short cut to the wire.
_PLAIN_KEYS = {"role", "content", "id", "origin", "at", "speaker", "sender", "header"}
_REASONING_FIELDS = ("reasoning_content", "reasoning")


async def stream(endpoint: Endpoint, request: Request) -> Stream:
    """Send the request, and yield its text as it comes and then the whole reply."""
    builder = ReplyBuilder()
    async with post_stream(
        endpoint, "/chat/completions", request_body(endpoint, request)
    ) as events:
        async for event in events:
            if text := builder.add(event):
                yield TextDelta(text)
    if builder.finish_reason in (None, "error"):
        raise cut_short_error(endpoint)
    yield builder.reply(endpoint)


def request_body(endpoint: Endpoint, request: Request) -> Json:
    """The JSON that is posted to /chat/completions."""
    server = endpoint.server
    messages = request.messages
    body = {
        **server.extra_body,
        "model": endpoint.model,
        server.max_tokens_field: request.max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.cache_ttl:
        messages = apply_anthropic_cache_control(messages, request.cache_ttl)
        if messages[-1]["role"] == "tool":  # It cannot carry a marker, which leaves one spare.
            body["cache_control"] = cache_marker(request.cache_ttl)
    body["messages"] = to_wire(replace(request, messages=messages), endpoint)
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if server.session_field and request.session:
        body[server.session_field] = request.session
    return body


def to_wire(request: Request, endpoint: Endpoint) -> list[Json]:
    """The request's messages in the protocol's form.

    If the roles have to alternate, user messages in a row are joined into one.
    """
    wires = [
        _to_wire_message(m, endpoint, in_parts=bool(request.cache_ttl)) for m in request.messages
    ]
    if not request.alternating:
        return wires
    alternating = []
    for by_user, group in groupby(wires, key=lambda wire: wire["role"] == "user"):
        if by_user:
            alternating.append(_join_user_messages(list(group)))
        else:
            alternating.extend(group)
    return alternating


def _join_user_messages(wires: list[Json]) -> Json:
    """One user message with the content of all: a text if all are texts, or else parts."""
    contents = [wire["content"] for wire in wires]
    if all(isinstance(content, str) for content in contents):
        return {"role": "user", "content": "\n\n".join(contents)}
    parts = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
    return {"role": "user", "content": list(chain.from_iterable(parts))}


def _to_wire_message(message: Message, endpoint: Endpoint, in_parts: bool) -> Json:
    """One message in the protocol's form. `in_parts` lets its text carry a cache marker."""
    if not in_parts and message.keys() <= _PLAIN_KEYS and not endpoint.server.every_reply_needs:
        return {"role": message["role"], "content": shown_text(message) or NO_TEXT}
    role = message["role"]
    calls = calls_of(message)
    data = own_data(message, endpoint)
    content = text_parts(message) if in_parts and role != "tool" else shown_text(message)
    if images := message.get("images"):
        shown = [{"type": "image_url", "image_url": {"url": url}} for url in images]
        content = [*shown, *text_parts(message)]
    wire: Json = {"role": role, "content": content or ("" if calls else NO_TEXT)}
    if calls:
        extras = data.get("call_fields", {})
        wire["tool_calls"] = [{**call, **extras.get(call["id"], {})} for call in calls]
    if role == "tool":
        wire["tool_call_id"] = message["tool_call_id"]
    if role == "assistant" and endpoint.server.every_reply_needs:
        wire[endpoint.server.every_reply_needs] = ""
    if "cache_control" in message:
        wire["cache_control"] = message["cache_control"]
    # This protocol cannot ask for mismatched reasoning to be dropped, so it is left out.
    return wire if data.get("stale") else wire | data.get("fields", {})


@dataclass
class _PartialToolCall:
    """A tool call whose pieces are still arriving."""

    id: str
    name: str = ""
    arguments: str = ""
    extra_content: Json | None = None


@dataclass
class ReplyBuilder:
    """A reply as it builds up from chunks."""

    text: str = ""
    reasoning: dict[str, str] = field(default_factory=dict)
    details: list[Json] = field(default_factory=list)
    calls: list[_PartialToolCall] = field(default_factory=list)
    by_index: dict[int | None, _PartialToolCall] = field(default_factory=dict)
    usage: Json = field(default_factory=dict)
    finish_reason: str | None = None

    def add(self, chunk: Json) -> str:
        """Take in a chunk, and return any text that it adds."""
        self.usage = chunk.get("usage") or self.usage
        if chunk.get("type") == "done":
            self.finish_reason = self.finish_reason or "stop"
        choice = (chunk.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        for name in _REASONING_FIELDS:
            if delta.get(name):
                self.reasoning[name] = self.reasoning.get(name, "") + delta[name]
        for detail in delta.get("reasoning_details") or []:
            self._add_detail(detail)
        for piece in delta.get("tool_calls") or []:
            self._add_call(piece)
        text: str = delta.get("content") or delta.get("refusal") or ""
        self.text += text
        return text

    def _add_detail(self, detail: Json) -> None:
        """Add a piece of reasoning to the last block, or begin a new block with it.

        OpenRouter streams one reasoning block in pieces, with its signature in the last.
        """
        last = self.details[-1] if self.details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not same or last.get("signature") or "data" in detail:
            self.details.append(detail)
            return
        for key, value in detail.items():
            if value and key in ("text", "summary"):
                last[key] = (last.get(key) or "") + value
            elif value:
                last[key] = value

    def _add_call(self, piece: Json) -> None:
        """Add a piece to its tool call, or begin a new call with it.

        Some servers leave out indexes and others ids, so either a new index or a new id with a name
        begins a call.
        """
        index = piece.get("index")
        call_id = piece.get("id")
        call = self.by_index.get(index)
        function = piece.get("function") or {}
        if call is None or (call_id and call_id != call.id and function.get("name")):
            call = _PartialToolCall(call_id or f"call_{uuid.uuid4().hex}")
            self.by_index[index] = call
            self.calls.append(call)
        arguments = function.get("arguments") or ""
        call.name = call.name or function.get("name") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        call.extra_content = piece.get("extra_content") or call.extra_content

    def reply(self, endpoint: Endpoint) -> Reply:
        """The finished reply."""
        details = self.usage.get("prompt_tokens_details") or {}
        return Reply(
            text=self.text,
            calls=[tool_call(c.id, c.name or "unnamed", c.arguments or "{}") for c in self.calls],
            stop=_STOPS.get(self.finish_reason or "", "end"),
            usage=Usage(
                self.usage.get("prompt_tokens") or 0,
                self.usage.get("completion_tokens") or 0,
                details.get("cached_tokens") or self.usage.get("prompt_cache_hit_tokens") or 0,
                details.get("cache_write_tokens") or 0,
            ),
            provider_data=self._provider_data(endpoint),
        )

    def _provider_data(self, endpoint: Endpoint) -> ProviderData | None:
        """The reasoning and call signatures to send back with this reply, if it has any."""
        fields: Json = {"reasoning_details": self.details} if self.details else self.reasoning
        extras = {c.id: {"extra_content": c.extra_content} for c in self.calls if c.extra_content}
        if not fields and not extras:
            return None
        return {
            "issuer": endpoint.issuer,
            "fields": fields,
            "call_fields": extras,
            "bound": endpoint.is_claude,
        }
