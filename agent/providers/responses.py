"""The OpenAI Responses protocol. Nothing is stored on the server: each request carries it all."""

from agent.events import TextDelta
from agent.messages import Json, Message, calls_of, tool_call
from agent.providers.body import build_body, finish_body
from agent.providers.endpoint import Endpoint
from agent.providers.http import cut_short_error, post_stream
from agent.providers.reply_limits import SizeLimit
from agent.providers.routes import can_compact_on_server
from agent.providers.usage import read_usage
from agent.providers.wire import (
    NO_TEXT,
    Reply,
    Request,
    Stop,
    Stream,
    from_checkpoint,
    mend_arguments,
    own_data,
    shown_text,
)

_MIN_OUTPUT_TOKENS = 16


async def stream(endpoint: Endpoint, request: Request) -> Stream:
    """Send the request, and yield its text as it comes and then the whole reply."""
    items: list[Json] = []
    streamed = []
    size = SizeLimit()
    reply = None
    headers = {"session-id": request.session} if endpoint.login and request.session else {}
    body = await build_body(request_body, endpoint, request)
    async with post_stream(endpoint, "/responses", body, headers) as events:
        async for event in events:
            size.add(len(str(event.get("delta", ""))))
            match event.get("type") or event.get("object"):
                case "response.output_text.delta" | "response.refusal.delta":
                    streamed.append(event.get("delta") or "")
                    yield TextDelta(streamed[-1])
                case "response.output_item.done":  # The copy in `added` can be partial.
                    items.append(event["item"])
                case "response.completed" | "response.incomplete" | "response.done" | "response":
                    final = event.get("response", event)
                    output = max(items, final.get("output") or [], key=len)
                    reply = _to_reply(output, "".join(streamed), final, endpoint)
    if reply is None:
        raise cut_short_error(endpoint)
    yield reply


def request_body(endpoint: Endpoint, request: Request) -> Json:
    """The JSON that is posted to /responses."""
    body: Json = {
        "model": endpoint.sent_model,
        "store": False,
        "stream": True,
        "include": ["reasoning.encrypted_content"],
    }
    if endpoint.server.max_tokens_field:
        body["max_output_tokens"] = max(request.max_tokens, _MIN_OUTPUT_TOKENS)
    if request.compact_at and can_compact_on_server(endpoint):
        threshold = {"compact_threshold": request.compact_at}
        body["context_management"] = [{"type": "compaction", **threshold}]
    messages = from_checkpoint(request.messages, endpoint)
    if messages[0]["role"] == "system":
        body["instructions"] = shown_text(messages.pop(0))
    elif endpoint.login:
        body["instructions"] = "Do as the user asks."  # The Codex backend insists on some.
    body["input"] = [item for message in messages for item in _to_items(message, endpoint)]
    if request.tools:
        body["tools"] = [{"type": "function", "strict": False, **tool} for tool in request.tools]
    if request.session:
        body["prompt_cache_key"] = request.session
    if request.reasoning_effort:
        body["reasoning"] = {"effort": request.reasoning_effort}
    return finish_body(body, endpoint, request)


def _to_items(message: Message, endpoint: Endpoint) -> list[Json]:
    """A message as input items.

    A reply that this endpoint issued goes back as the items that it came in, from its last
    compaction item on. Its calls all stay, since their results follow.
    """
    text = shown_text(message)
    calls = calls_of(message)
    if message["role"] == "tool":
        return [
            {"type": "function_call_output", "call_id": message["tool_call_id"], "output": text}
        ]
    if items := own_data(message, endpoint).get("items"):
        checkpoints = [i for i, item in enumerate(items) if item["type"] == "compaction"]
        start = max(checkpoints, default=0)
        return [
            item for i, item in enumerate(items) if i >= start or item["type"] == "function_call"
        ]
    kind = "output_text" if message["role"] == "assistant" else "input_text"
    images = [{"type": "input_image", "image_url": url} for url in message.get("images", [])]
    content = [*images, {"type": kind, "text": text or NO_TEXT}]
    said = {"type": "message", "role": message["role"], "content": content}
    called = [
        {"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls
    ]
    return [said, *called] if text or not calls else called


def _to_reply(items: list[Json], streamed: str, final: Json, endpoint: Endpoint) -> Reply:
    """The reply that the output items and the closing `response` object make up.

    The text that was `streamed` counts if a relay has left it out of the items.
    """
    text = "\n\n".join(filter(None, map(_text_of_item, items)))
    calls = [
        tool_call(
            item.get("call_id") or item["id"], item["name"], mend_arguments(item["arguments"])
        )
        for item in items
        if item["type"] == "function_call"
    ]
    stop = _stop_reason(final)
    # Unencrypted reasoning is only a reference to a stored item, and nothing was stored.
    replayable = (
        stop == "end"
        and (text or not streamed)
        and all(item.get("encrypted_content") for item in items if item["type"] == "reasoning")
    )
    return Reply(
        text=text or streamed,
        calls=calls,
        stop=stop,
        usage=read_usage(final.get("usage") or {}),
        provider_data={"issuer": endpoint.issuer, "items": items} if replayable else None,
    )


def _text_of_item(item: Json) -> str:
    content = item.get("content") if item["type"] == "message" else None
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or [])


def _stop_reason(final: Json) -> Stop:
    if final.get("status") != "incomplete":
        return "end"
    reason = (final.get("incomplete_details") or {}).get("reason")
    return "refusal" if reason == "content_filter" else "length"
