"""OpenAI Responses, with nothing stored and reasoning that only its own model can read."""

import json

from tests.fakes.models.chat import error, require_object
from tests.fakes.models.script import Block, image_block, pieces, require


def overflow(tokens, window):
    body = error("Your input exceeds the context window of this model.")
    body["error"]["code"] = "context_length_exceeded"
    return body


def read(body, headers):
    require(body.get("store") is False and "previous_response_id" not in body, "would be stored")
    require(body.get("max_output_tokens", 16) >= 16, "integer below minimum value")
    functions = [tool for tool in body.get("tools", []) if tool["type"] == "function"]
    require(all("name" in tool for tool in functions), "tools[0].name is missing")
    require(not body["model"].endswith("-900k"), "The model does not exist")
    if "context_management" in body:
        require(body["model"].startswith("gpt-5.6"), "this model would hang")
        require(body["context_management"][0]["compact_threshold"] >= 1_000, "too low")
    blocks = [Block("tools", json.dumps(body["tools"]))] if "tools" in body else []
    blocks += [Block("system", body["instructions"])] if "instructions" in body else []
    open_ids = set()
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        match item.get("type", "message"):
            case "reasoning":
                readable = item.get("encrypted_content") == f"sealed by {body['model']}"
                require(readable, "invalid_encrypted_content")
                require("id" in following, "reasoning was provided without its following item")
            case "compaction":
                readable = item["encrypted_content"].startswith(f"folded by {body['model']} ")
                require(readable, "invalid_encrypted_content")
                blocks.append(Block("compaction", item["encrypted_content"]))
            case "function_call":
                require_object(item["arguments"])
                open_ids.add(item["call_id"])
                blocks.append(Block("call", "{name} {arguments}".format(**item)))
            case "function_call_output":
                require(item["call_id"] in open_ids, "No tool call found for function call output")
                open_ids.remove(item["call_id"])
                blocks.append(Block("result", item["output"]))
            case "message":
                kind = "output_text" if item["role"] == "assistant" else "input_text"
                content = item["content"]
                for part in (
                    [{"type": kind, "text": content}] if isinstance(content, str) else content
                ):
                    if part["type"] == "input_image":
                        blocks.append(image_block(part["image_url"]))
                        continue
                    require(part["type"] == kind, f"Invalid value: {part['type']}")
                    blocks.append(Block(item["role"], part["text"]))
    require(not open_ids, "No tool output found for function call")
    return blocks, body.get("max_output_tokens", 0)


def compacts(seen):
    rules = seen.body.get("context_management", [])
    return any(seen.tokens >= rule["compact_threshold"] for rule in rules)


def events(seen, say, ids):
    model = seen.body["model"]
    items = []
    if compacts(seen):
        sealed = f"folded by {model} {next(ids)}"
        items.append({"type": "compaction", "id": f"cmp_{next(ids)}", "encrypted_content": sealed})
    if say.thinking is not None and (say.text or say.calls):
        item = {"type": "reasoning", "id": f"rs_{next(ids)}", "summary": []}
        items.append(item | {"encrypted_content": f"sealed by {model}"})
    if say.text:
        item = {"type": "message", "id": f"msg_{next(ids)}", "role": "assistant"}
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        items.append(item | {"status": "completed", "phase": "final_answer", "content": content})
    for name, arguments in say.raw_calls():
        item = {"type": "function_call", "id": f"fc_{next(ids)}", "call_id": f"call_{next(ids)}"}
        items.append(item | {"name": name, "arguments": arguments})

    response = {"id": "resp_1", "object": "response", "model": model, "output": []}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    for index, item in enumerate(items):
        blank = {"encrypted_content": "sea", "content": [], "arguments": ""}
        partial = item | {key: value for key, value in blank.items() if key in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": partial}
        if item["type"] == "message":
            where = {"output_index": index, "content_index": 0, "item_id": item["id"]}
            part = item["content"][0] | {"text": ""}
            yield {"type": "response.content_part.added", "part": part, **where}
            for number, piece in enumerate(pieces(say.text)):
                delta = {"delta": piece, "logprobs": [], "sequence_number": number}
                yield {"type": "response.output_text.delta", **delta, **where}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    details = {"cached_tokens": seen.cache_read, "cache_write_tokens": seen.cache_write}
    usage = {
        "input_tokens": seen.tokens,
        "output_tokens": 7,
        "total_tokens": seen.tokens + 7,
        "input_tokens_details": details,
    }
    reason = "content_filter" if say.refuses else "max_output_tokens" if say.cut_off else None
    status = "incomplete" if reason else "completed"
    ending = {"incomplete_details": {"reason": reason}} if reason else {}
    response |= {"status": status, "output": items, "usage": usage, **ending}
    yield {"type": f"response.{status}", "response": response}
