"""The chat completions protocol: OpenRouter, Ollama, llama.cpp, vLLM, LM Studio and the like."""

import hashlib
import re
from dataclasses import replace
from itertools import chain, groupby

from agent.events import TextDelta
from agent.messages import Json, Message, calls_of
from agent.prompt_caching import apply_anthropic_cache_control, cache_marker
from agent.providers.body import build_body, finish_body
from agent.providers.chat_reply import ReplyBuilder
from agent.providers.endpoint import Endpoint
from agent.providers.errors import classify
from agent.providers.http import cut_short_error, post_stream
from agent.providers.servers import LIMIT_FIELDS, Server
from agent.providers.tuning import Effort
from agent.providers.wire import NO_TEXT, Request, Stream, own_data, shown_text, text_parts

_BROKE_OFF = re.compile("^$|error|abort|insufficient_system_resource")  # Reasons for finishing.
# Most messages have no other keys than these, and take a short cut to the wire.
_PLAIN_KEYS = {"role", "content", "id", "origin", "at", "speaker", "sender", "header"}


async def stream(endpoint: Endpoint, request: Request) -> Stream:
    """Send the request, and yield its text as it comes and then the whole reply."""
    builder = ReplyBuilder()
    body = await build_body(request_body, endpoint, request)
    async with post_stream(endpoint, "/chat/completions", body) as events:
        async for event in events:
            if text := builder.add(event):
                yield TextDelta(text)
        reply = builder.reply(endpoint)
    if "malformed" in builder.finish_reason:
        raise classify(endpoint.server.label, None, builder.finish_reason)
    if _BROKE_OFF.search(builder.finish_reason):
        raise cut_short_error(endpoint)
    yield reply


def request_body(endpoint: Endpoint, request: Request) -> Json:
    """The JSON that is posted to /chat/completions."""
    server = endpoint.server
    messages = request.messages
    body = {
        **server.extra_body,
        "model": endpoint.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        **_effort_fields(server, request.reasoning_effort),
    }
    limit_fields = [name for name in (server.max_tokens_field, *LIMIT_FIELDS) if name]
    if accepted := [name for name in limit_fields if name not in request.omit]:
        body[accepted[0]] = request.max_tokens
    if request.cache_ttl:
        messages = apply_anthropic_cache_control(messages, request.cache_ttl)
        if messages[-1]["role"] == "tool":  # It cannot carry a marker, which leaves one spare.
            body["cache_control"] = cache_marker(request.cache_ttl)
    body["messages"] = to_wire(replace(request, messages=messages), endpoint)
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if server.session_field and request.session:
        body[server.session_field] = request.session
    return finish_body(body, endpoint, request)


def _effort_fields(server: Server, effort: Effort | None) -> Json:
    if effort is None:
        return {}
    if effort == "none" and server.no_reasoning:
        return server.no_reasoning
    name, _, inner = server.effort_field.partition(".")
    return {name: {inner: effort} if inner else effort}


def to_wire(request: Request, endpoint: Endpoint) -> list[Json]:
    """The request's messages in the protocol's form.

    If the roles have to alternate, user messages in a row are joined into one, and one that follows
    a tool's result gets a reply before it.
    """
    wires = [_to_wire_message(message, endpoint, request) for message in request.messages]
    if not request.alternating:
        return wires
    alternating: list[Json] = []
    for by_user, group in groupby(wires, key=lambda wire: wire["role"] == "user"):
        if not by_user:
            alternating.extend(group)
            continue
        if alternating and alternating[-1]["role"] == "tool":
            alternating.append({"role": "assistant", "content": NO_TEXT})
        alternating.append(_join_user_messages(list(group)))
    return alternating


def _join_user_messages(wires: list[Json]) -> Json:
    """One user message with the content of all: a text if all are texts, or else parts."""
    contents = [wire["content"] for wire in wires]
    if all(isinstance(content, str) for content in contents):
        return {"role": "user", "content": "\n\n".join(contents)}
    parts = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
    return {"role": "user", "content": list(chain.from_iterable(parts))}


def _to_wire_message(message: Message, endpoint: Endpoint, request: Request) -> Json:
    """One message in the protocol's form."""
    in_parts = bool(request.cache_ttl)  # Only a part can carry a cache marker.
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
        wire["tool_calls"] = _to_wire_calls(message, endpoint)
    if role == "tool":
        wire["tool_call_id"] = _wire_id(message["tool_call_id"], endpoint)
    if role == "assistant" and endpoint.server.every_reply_needs:
        wire[endpoint.server.every_reply_needs] = ""
    if "cache_control" in message:
        wire["cache_control"] = message["cache_control"]
    # This protocol cannot ask for mismatched reasoning to be dropped, so it is left out.
    fields = {} if data.get("stale") else data.get("fields", {})
    return wire | {name: value for name, value in fields.items() if name not in request.omit}


def _to_wire_calls(message: Message, endpoint: Endpoint) -> list[Json]:
    """A message's calls, with the signatures that this server gave them or wants in their place."""
    signed = own_data(message, endpoint).get("call_fields")
    unsigned = {} if signed else endpoint.server.foreign_call_needs
    return [
        {**call, "id": _wire_id(call["id"], endpoint), **(signed or {}).get(call["id"], unsigned)}
        for call in calls_of(message)
    ]


def _wire_id(call_id: str, endpoint: Endpoint) -> str:
    """The call's id, or a hash of it if this server would refuse its form."""
    length = endpoint.server.call_id_length
    if not length or (len(call_id) == length and call_id.isascii() and call_id.isalnum()):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:length]
