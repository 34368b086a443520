"""The Anthropic Messages protocol."""

import hashlib
import re
from collections.abc import Sequence

from agent.events import TextDelta
from agent.messages import Json, Message, ToolCall, arguments_of, calls_of
from agent.prompt_caching import apply_anthropic_cache_control
from agent.providers.anthropic_reply import THINKING_TYPES, ReplyBuilder
from agent.providers.body import build_body, finish_body
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.http import cut_short_error, post_stream
from agent.providers.wire import (
    NO_TEXT,
    Request,
    Stream,
    own_data,
    shown_text,
    text_parts,
)

# Thinking is bound to the messages before it. These two ask the server to drop, and not refuse,
# a block whose earlier messages have changed.
_BINDING_BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_DROP_MISMATCHED = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
# Models up to version 4.5 take a budget of tokens for thinking in place of an effort.
_TAKES_BUDGET = re.compile(r"claude-(3|\w+-4(-[015]\b|\.[015]\b|-20|$))")
_BUDGETS = {"minimal": 1_024, "low": 2_048, "medium": 8_192}
_MIN_BUDGET = 1_024


async def stream(endpoint: Endpoint, request: Request) -> Stream:
    """Send the request, and yield its text as it comes and then the whole reply."""
    body = await build_body(request_body, endpoint, request)
    builder = ReplyBuilder()
    headers = _BINDING_BETA if "block_binding" in body.get("thinking", {}) else {}
    async with post_stream(endpoint, "/messages", body, headers) as events:
        async for event in events:
            if text := builder.add(event):
                yield TextDelta(text)
        reply = builder.reply(endpoint)
    if not builder.stop_reason:
        raise cut_short_error(endpoint)
    if builder.stop_reason == "schema_enforcement_failed":
        raise ProviderError(
            ErrorKind.TRANSIENT, "The model wrote a tool call that broke its schema."
        )
    yield reply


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
        **_effort_fields(endpoint.model, request),
    }
    if system:
        body["system"] = system
    if request.tools:
        body["tools"] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in request.tools
        ]
    if any(own_data(message, endpoint).get("stale") for message in messages):
        body["thinking"] = _DROP_MISMATCHED | body.get("thinking", {})
    return finish_body(body, endpoint, request)


def _effort_fields(model: str, request: Request) -> Json:
    effort = request.reasoning_effort
    if effort is None:
        return {}
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if not _TAKES_BUDGET.search(model):
        level = "low" if effort == "minimal" else effort
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
    most = request.max_tokens * 3 // 4  # The answer needs room too.
    budget = min(_BUDGETS.get(effort, most), most)
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if most >= _MIN_BUDGET else {}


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
        if blocks[position]["type"] not in THINKING_TYPES:
            marked[position] = blocks[position] | {"cache_control": marker}
            break
    return marked


def _safe_id(call_id: str) -> str:
    """The call's id, or a hash of it if another server gave it characters that this one refuses."""
    if re.fullmatch(r"[A-Za-z0-9_-]+", call_id):
        return call_id
    return f"toolu_{hashlib.sha256(call_id.encode()).hexdigest()[:24]}"
