"""Chat completions, as OpenRouter and local servers speak it."""

import json

from tests.fakes.models.script import Block, image_block, pieces, require

KEYS = {"role", "content", "tool_calls", "tool_call_id", "cache_control", "reasoning_content"}


def error(message):
    return {"error": {"type": "invalid_request_error", "message": message}}


def overflow(tokens, window):
    return error(
        f"This model's maximum context length is {window} tokens. "
        f"However, your messages resulted in {tokens} tokens."
    )


def require_object(arguments):
    try:
        require(isinstance(json.loads(arguments), dict), "arguments must be an object")
    except ValueError:
        require(False, "arguments must be valid JSON")


def read(body, headers):
    reasons = body["model"].startswith(("gpt-5.6", "gpt-6"))
    require(not (reasons and "tools" in body), "Function tools with reasoning: use /v1/responses")
    require(not (reasons and "max_tokens" in body), "Use max_completion_tokens instead")
    blocks = [Block("tools", json.dumps(body["tools"]))] if "tools" in body else []
    open_ids = []
    for message in body["messages"]:
        require(set(message) <= KEYS, f"unknown keys {set(message) - KEYS}")
        role = message["role"]
        content = message.get("content")
        if role == "tool":
            require(message["tool_call_id"] in open_ids, "a tool message must answer a call")
            open_ids.remove(message["tool_call_id"])
            require("cache_control" not in message, "cache_control on a tool message")
            blocks.append(Block("result", content))
            continue
        require(not open_ids, "tool_calls must be followed by tool messages")
        require(content or message.get("tool_calls"), "content or tool_calls must be set")
        for part in [{"text": content}] if isinstance(content, str) else content or []:
            if part.get("type") == "image_url":
                blocks.append(image_block(part["image_url"]["url"]))
                continue
            require(set(part) <= {"type", "text", "cache_control"}, f"unknown keys in {part}")
            if part["text"]:
                blocks.append(Block(role, part["text"], part.get("cache_control")))
        for call in message.get("tool_calls", []):
            require_object(call["function"]["arguments"])
            require(call["id"] not in open_ids, "duplicate tool call id")
            open_ids.append(call["id"])
            blocks.append(Block("call", "{name} {arguments}".format(**call["function"])))
        blocks[-1].marker = message.get("cache_control", blocks[-1].marker)
    require(not open_ids, "tool_calls must be followed by tool messages")
    require(body["messages"][-1]["role"] != "assistant", "the last message is the assistant's")
    blocks[-1].marker = body.get("cache_control", blocks[-1].marker)
    return blocks, body.get("max_tokens") or body.get("max_completion_tokens") or 0


def events(seen, say, ids):
    base = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1}
    base["model"] = seen.body["model"]

    def chunk(delta, finish=None):
        return base | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant", "content": ""})
    for piece in pieces(say.thinking or ""):
        yield chunk({"reasoning_content": piece})
    for piece in pieces(say.text):
        yield chunk({"content": piece})
    for index, (name, arguments) in enumerate(say.raw_calls()):
        start = {"index": index, "id": f"functions.{name}:{next(ids)}", "type": "function"}
        yield chunk({"tool_calls": [start | {"function": {"name": name, "arguments": ""}}]})
        for piece in pieces(arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    finish = "length" if say.cut_off else "tool_calls" if say.calls else "stop"
    yield chunk({}, "content_filter" if say.refuses else finish)
    if seen.body.get("stream_options", {}).get("include_usage"):
        details = {"cached_tokens": seen.cache_read, "cache_write_tokens": seen.cache_write}
        usage = {
            "prompt_tokens": seen.tokens,
            "completion_tokens": 7,
            "total_tokens": seen.tokens + 7,
        }
        yield base | {"choices": [], "usage": usage | {"prompt_tokens_details": details}}
    yield "[DONE]"
