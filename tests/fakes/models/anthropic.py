"""Anthropic Messages, with thinking that is bound to its history."""

import hashlib
import json
import re

from tests.fakes.models.script import Block, image_block, pieces, require

VERSIONS = ("2023-06-01", "2026-10-21")
BETA = "thinking-binding-controls-2026-08-01"
FIELDS = {"model", "messages", "max_tokens", "system", "tools", "tool_choice", "stream", "thinking"}
FIELDS |= {"output_config", "temperature", "metadata"}
KEYS = {
    "text": {"text"},
    "image": {"source"},
    "tool_use": {"id", "name", "input"},
    "tool_result": {"tool_use_id", "content", "is_error"},
    "thinking": {"thinking", "signature"},
}


def error(message):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def overflow(tokens, window):
    return error(f"prompt is too long: {tokens} tokens > {window} maximum")


def read(body, headers):
    require(headers.get("anthropic-version") in VERSIONS, "anthropic-version is required")
    require(set(body) <= FIELDS, f"{set(body) - FIELDS}: Extra inputs are not permitted")
    require(body.get("max_tokens", 0) > 0, "max_tokens: Field required")
    _check_tuning(body)
    binding = body.get("thinking", {}).get("block_binding")
    require(not binding or BETA in headers.get("anthropic-beta", ""), "needs the beta header")
    turns = _merged(body["messages"])
    require(turns[0][0] == "user", "the first message must use the user role")
    require(turns[-1][0] == "user", "this model does not support assistant prefill")
    _check_pairing(turns)

    blocks = [Block("tools", json.dumps(body["tools"]))] if "tools" in body else []
    blocks += [_block("system", part) for part in _parts(body.get("system", []))]
    previous = None
    for role, parts in turns:
        earlier = len(blocks)
        for part in parts:
            if part["type"] != "thinking":
                blocks.append(_block(role, part))
                continue
            require("cache_control" not in part, "cache_control cannot be set on thinking")
            history, _, follows = part.get("signature", "").partition(".")
            require(follows, "Invalid `signature` in `thinking` block")
            intact = history == _digest(blocks[:earlier]) and previous in (None, follows)
            dropping = binding == {"prefix_mismatch_behavior": "drop_block"}
            require(intact or dropping, "thinking block is bound to a different conversation")
            previous = history
    return blocks, body["max_tokens"]


def _check_tuning(body):
    is_old = "-4-5" in body["model"]
    thinking = body.get("thinking", {})
    require(is_old or "temperature" not in body, "`temperature` is deprecated for this model.")
    kind = thinking.get("type", "disabled")
    accepted = ("disabled", "enabled" if is_old else "adaptive")
    require(kind in accepted, f'"thinking.type.{kind}" is not supported for this model.')
    budget = thinking.get("budget_tokens", 1_024)
    require(kind != "enabled" or 1_024 <= budget < body["max_tokens"], "budget_tokens: bad value")
    effort = body.get("output_config", {}).get("effort", "high")
    require(effort in ("low", "medium", "high", "xhigh", "max"), "output_config.effort: bad value")
    for place, tool in enumerate(body.get("tools", [])):
        require(
            not tool["input_schema"].keys() & {"anyOf", "oneOf", "allOf"},
            f"tools.{place}.custom.input_schema: does not support oneOf, allOf, or anyOf",
        )


def _parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _merged(messages):
    turns = []
    for message in messages:
        require(set(message) == {"role", "content"}, "messages: Extra inputs are not permitted")
        require(message["role"] in ("user", "assistant"), "unexpected role")
        require(message["content"], "all messages must have non-empty content")
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend(_parts(message["content"]))
    return turns


def _check_pairing(turns):
    open_ids = []
    used = set()
    for _, parts in turns:
        results = [part["tool_use_id"] for part in parts if part["type"] == "tool_result"]
        require(set(results) <= set(open_ids), "unexpected `tool_use_id` in `tool_result`")
        require(sorted(results) == sorted(open_ids), "`tool_use` ids were found without results")
        require(all(p["type"] == "tool_result" for p in parts[: len(results)]), "results go first")
        open_ids = [part["id"] for part in parts if part["type"] == "tool_use"]
        for each in open_ids:
            require(each not in used, "`tool_use` ids must be unique")
            require(re.fullmatch(r"[A-Za-z0-9_-]+", each), "tool_use.id: should match pattern")
            used.add(each)


def _block(role, part):
    require(set(part) <= KEYS[part["type"]] | {"type", "cache_control"}, f"extra keys in {part}")
    marker = part.get("cache_control")
    if part["type"] == "image":
        require(part["source"]["media_type"].startswith("image/"), "unknown media_type")
        return image_block(part["source"]["data"])
    if part["type"] == "tool_use":
        require(isinstance(part["input"], dict), "tool_use.input: should be an object")
        return Block(
            "call", f"{part['name']} {json.dumps(part['input'], ensure_ascii=False)}", marker
        )
    if part["type"] == "tool_result":
        require(part["content"] or not part.get("is_error"), "content cannot be empty if is_error")
        return Block("result", part["content"], marker)
    require(part["text"].strip(), "text content blocks must contain non-whitespace text")
    return Block(role, part["text"], marker)


def _digest(blocks):
    return hashlib.sha256(repr([(b.role, b.text) for b in blocks]).encode()).hexdigest()[:16]


def events(seen, say, ids):
    signatures = [
        part["signature"]
        for message in seen.body["messages"]
        for part in _parts(message["content"])
        if part["type"] == "thinking"
    ]
    follows = signatures[-1].partition(".")[0] if signatures else "start"
    blocks = []
    if say.thinking is not None:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(say.thinking)]
        deltas.append({"type": "signature_delta", "signature": f"{_digest(seen.blocks)}.{follows}"})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if say.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(say.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for name, arguments in say.raw_calls():
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(arguments)]
        start = {"type": "tool_use", "id": f"toolu_{next(ids)}", "name": name, "input": {}}
        blocks.append((start, deltas))

    usage = {
        "input_tokens": seen.tokens - seen.cache_read - seen.cache_write,
        "cache_read_input_tokens": seen.cache_read or None,
        "cache_creation_input_tokens": seen.cache_write or None,
        "output_tokens": 1,
    }
    message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    yield {
        "type": "message_start",
        "message": message | {"model": seen.body["model"], "usage": usage},
    }
    yield {"type": "ping"}
    for index, (start, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "max_tokens" if say.cut_off else "tool_use" if say.calls else "end_turn"
    details = {"type": "refusal", "category": "cyber", "explanation": "It asks for malware."}
    refusal = {"stop_reason": "refusal", "stop_details": details}
    yield {
        "type": "message_delta",
        "delta": refusal if say.refuses else {"stop_reason": stop},
        "usage": usage | {"output_tokens": 7},
    }
    yield {"type": "message_stop"}
