"""The Anthropic Messages protocol."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent.events import TextDelta
from agent.messages import Json, Message, ProviderData, ToolCall, arguments_of, calls_of, tool_call
from agent.prompt_caching import apply_anthropic_cache_control
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ErrorKind, ProviderError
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

_THINKING_TYPES = ("thinking", "redacted_thinking")
# Thinking is bound to the messages before it. These two ask the server to drop, and not refuse,
# a block whose earlier messages have changed.
_BINDING_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_DROP_MISMATCHED = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


async def stream(endpoint: Endpoint, request: Request) -> Stream:
    """Send the request, and yield its text as it comes and then the whole reply."""
    body = request_body(endpoint, request)
    builder = _ReplyBuilder()
    headers = _BINDING_BETA if "thinking" in body else {}
    async with post_stream(endpoint, "/messages", body, headers) as events:
        async for event in events:
            if text := builder.add(event):
                yield TextDelta(text)
    if not builder.stop_reason:
        raise cut_short_error(endpoint)
    if builder.stop_reason == "schema_enforcement_failed":
        raise ProviderError(
            ErrorKind.TRANSIENT, "The model wrote a tool call that broke its schema."
        )
    yield builder.reply(endpoint)


def request_body(endpoint: Endpoint, request: Request) -> Json:
    """The JSON that is posted to /messages."""
    messages = request.messages
    if request.cache_ttl:
        messages = apply_anthropic_cache_control(messages, request.cache_ttl, native_anthropic=True)
    has_system = bool(messages) and messages[0]["role"] == "system"
    system = text_parts(messages[0]) if has_system else []
    body = {
        "model": endpoint.model,
        "max_tokens": request.max_tokens,
        "stream": True,
        "messages": _to_turns(messages[1:] if system else messages, endpoint),
    }
    if system:
        body["system"] = system
    if request.tools:
        body["tools"] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in request.tools
        ]
    if any(own_data(message, endpoint).get("stale") for message in messages):
        body["thinking"] = _DROP_MISMATCHED
    return body


def _to_turns(messages: Sequence[Message], endpoint: Endpoint) -> list[Json]:
    """The messages as turns that alternate and begin with the user's, as the protocol demands.

    Tool results count as the user's, and neighbours with one role are merged.
    """
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += _to_blocks(message, endpoint)
    if turns and turns[0]["role"] != "user":  # As an imported history may begin.
        turns.insert(0, {"role": "user", "content": [{"type": "text", "text": NO_TEXT}]})
    return turns


def _to_blocks(message: Message, endpoint: Endpoint) -> list[Json]:
    """A message's content blocks. A reply with thinking goes back as this endpoint sent it."""
    parts = text_parts(message)
    markers = [holder["cache_control"] for holder in (message, *parts) if "cache_control" in holder]
    if message["role"] == "tool":
        blocks = [_tool_result_block(message)]
    else:
        blocks = own_data(message, endpoint).get("items") or [
            *map(_image_block, message.get("images", [])),
            *({"type": "text", "text": part["text"]} for part in parts),
            *map(_tool_use_block, calls_of(message)),
        ]
    blocks = blocks or [{"type": "text", "text": NO_TEXT}]
    return _add_cache_marker(blocks, markers[0]) if markers else blocks


def _tool_use_block(call: ToolCall) -> Json:
    return {
        "type": "tool_use",
        "id": _safe_id(call["id"]),
        "name": call["function"]["name"],
        "input": arguments_of(call) or {},
    }


def _image_block(url: str) -> Json:
    """An image block from a `data:` URL."""
    kind, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}


def _tool_result_block(message: Message) -> Json:
    text = shown_text(message)
    return {
        "type": "tool_result",
        "tool_use_id": _safe_id(message["tool_call_id"]),
        "content": text if text.strip() else NO_TEXT,
        **({"is_error": True} if message.get("is_error") else {}),
    }


def _add_cache_marker(blocks: list[Json], marker: Json) -> list[Json]:
    """A copy of the blocks, with the cache marker on the last one that can carry it."""
    marked = list(blocks)
    for position in reversed(range(len(blocks))):
        if blocks[position]["type"] not in _THINKING_TYPES:
            marked[position] = blocks[position] | {"cache_control": marker}
            break
    return marked


def _safe_id(call_id: str) -> str:
    """The call's id, or a hash of it if another server gave it characters that this one refuses."""
    if re.fullmatch(r"[A-Za-z0-9_-]+", call_id):
        return call_id
    return f"toolu_{hashlib.sha256(call_id.encode()).hexdigest()[:24]}"


@dataclass
class _ReplyBuilder:
    """A reply as it builds up from events. Blocks and their arguments are kept by index."""

    blocks: dict[int, Json] = field(default_factory=dict)
    arguments: dict[int, str] = field(default_factory=dict)
    usage: Json = field(default_factory=dict)
    stop_reason: str | None = None

    def add(self, event: Json) -> str:
        """Take in an event, and return any text that it adds."""
        match event:
            case {"type": "message_start", "message": {"usage": usage}}:
                self.usage = usage
            case {"type": "content_block_start", "index": index, "content_block": block}:
                self.blocks[index] = block
                return str(block.get("text", ""))
            case {"type": "content_block_delta", "index": index, "delta": {"partial_json": piece}}:
                self.arguments[index] = self.arguments.get(index, "") + piece
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for key in delta.keys() & {"text", "thinking", "signature"}:
                    self.blocks[index][key] = self.blocks[index].get(key, "") + delta[key]
                return str(delta.get("text", ""))
            case {"type": "message_delta", "delta": delta}:
                self.stop_reason = delta.get("stop_reason") or self.stop_reason
                self.usage |= {k: v for k, v in event.get("usage", {}).items() if v is not None}
        return ""

    def reply(self, endpoint: Endpoint) -> Reply:
        """The finished reply. Its prompt tokens include those that the cache read and wrote."""
        calls = []
        for index, block in self.blocks.items():
            if block["type"] == "tool_use":
                arguments = self.arguments.get(index) or json.dumps(block.get("input") or {})
                calls.append(tool_call(block["id"], block["name"], arguments))
                block["input"] = arguments_of(calls[-1]) or {}
        read = self.usage.get("cache_read_input_tokens") or 0
        written = self.usage.get("cache_creation_input_tokens") or 0
        prompt = (self.usage.get("input_tokens") or 0) + read + written
        return Reply(
            text="".join(b["text"] for b in self.blocks.values() if b["type"] == "text"),
            calls=calls,
            stop=_STOPS.get(self.stop_reason or "", "end"),
            usage=Usage(prompt, self.usage.get("output_tokens") or 0, read, written),
            provider_data=self._provider_data(endpoint),
        )

    def _provider_data(self, endpoint: Endpoint) -> ProviderData | None:
        """The blocks to send back with this reply, or None if it has no thinking.

        They are exactly as they came, less any that the API would refuse to take back.
        """
        items = [
            block
            for block in self.blocks.values()
            if (block["type"] != "thinking" or block.get("signature"))
            and (block["type"] != "text" or block["text"].strip())
        ]
        if not any(block["type"] in _THINKING_TYPES for block in items):
            return None
        return {"issuer": endpoint.issuer, "items": items, "bound": True}
