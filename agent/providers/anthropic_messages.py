"""The Anthropic Messages protocol."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent.events import TextDelta
from agent.messages import Json, Message, ProviderData, arguments_of, calls_of, tool_call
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

_THINKING = ("thinking", "redacted_thinking")
_BINDING_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_DROP_MISMATCHED = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


async def stream(endpoint: Endpoint, request: Request) -> Stream:
    body = _body(endpoint, request)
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


def _body(endpoint: Endpoint, request: Request) -> Json:
    messages = request.messages
    if request.cache_ttl:
        messages = apply_anthropic_cache_control(messages, request.cache_ttl, native_anthropic=True)
    system = [part for m in messages[:1] if m["role"] == "system" for part in text_parts(m)]
    body = {
        "model": endpoint.model,
        "max_tokens": request.max_tokens,
        "stream": True,
        "messages": _turns(messages[1:] if system else messages, endpoint),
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


def _turns(messages: Sequence[Message], endpoint: Endpoint) -> list[Json]:
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += _blocks(message, endpoint)
    if turns and turns[0]["role"] != "user":  # As an imported history may begin.
        turns.insert(0, {"role": "user", "content": [{"type": "text", "text": NO_TEXT}]})
    return turns


def _blocks(message: Message, endpoint: Endpoint) -> list[Json]:
    parts = text_parts(message)
    markers = [holder["cache_control"] for holder in (message, *parts) if "cache_control" in holder]
    if message["role"] == "tool":
        blocks = [_tool_result(message)]
    else:
        blocks = own_data(message, endpoint).get("items") or [
            *map(_image, message.get("images", [])),
            *({"type": "text", "text": part["text"]} for part in parts),
            *(
                {
                    "type": "tool_use",
                    "id": _safe_id(call["id"]),
                    "name": call["function"]["name"],
                    "input": arguments_of(call) or {},
                }
                for call in calls_of(message)
            ),
        ]
    return _marked(blocks or [{"type": "text", "text": NO_TEXT}], markers[0] if markers else None)


def _image(url: str) -> Json:
    kind, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}


def _tool_result(message: Message) -> Json:
    return {
        "type": "tool_result",
        "tool_use_id": _safe_id(message["tool_call_id"]),
        "content": text if (text := shown_text(message)).strip() else NO_TEXT,
        **({"is_error": True} if message.get("is_error") else {}),
    }


def _marked(blocks: list[Json], marker: Json | None) -> list[Json]:
    """Put the cache marker on the last block that can carry one."""
    last = max((i for i, b in enumerate(blocks) if b["type"] not in _THINKING), default=None)
    return [
        b | {"cache_control": marker} if marker and i == last else b for i, b in enumerate(blocks)
    ]


def _safe_id(call_id: str) -> str:
    """Other servers' ids may hold characters that this one refuses."""
    if re.fullmatch(r"[A-Za-z0-9_-]+", call_id):
        return call_id
    return f"toolu_{hashlib.sha256(call_id.encode()).hexdigest()[:24]}"


@dataclass
class _ReplyBuilder:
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
            provider_data=self._thinking(endpoint),
        )

    def _thinking(self, endpoint: Endpoint) -> ProviderData | None:
        """The blocks exactly as they came, less any that the API would refuse to take back."""
        items = [
            block
            for block in self.blocks.values()
            if (block["type"] != "thinking" or block.get("signature"))
            and (block["type"] != "text" or block["text"].strip())
        ]
        if not any(block["type"] in _THINKING for block in items):
            return None
        return {"issuer": endpoint.issuer, "items": items, "bound": True}
