"""What particular services refuse, as rules for `FakeModel.rules`."""

import re

from tests.fakes.models.script import Fail


def fail(status, message, **more):
    return Fail(status, {"error": {"message": message, **more}})


def _calls(seen):
    return [call for message in seen.body["messages"] for call in message.get("tool_calls", [])]


def refuses_field(name, message=None):
    def rule(seen):
        if name in seen.body:
            raise fail(400, message or f"Unsupported parameter: '{name}'.")

    return rule


def has_only(*names, status=404):
    def rule(seen):
        if seen.body["model"] not in names:
            raise fail(status, f"The model `{seen.body['model']}` does not exist.")

    return rule


def filters(word):
    def rule(seen):
        if word in seen.text:
            raise fail(
                400, "The prompt broke the content management policy.", code="content_filter"
            )

    return rule


def takes_no_tools(seen):
    """Ollama, for a model whose template has no place for them."""
    if any(block.role in ("tools", "call", "result") for block in seen.blocks):
        raise fail(400, f"{seen.body['model']} does not support tools")


def allows_a_minute(limit, status=413):
    """Groq, which counts the reply's allowance in."""

    def rule(seen):
        if (requested := seen.tokens + seen.max_tokens) > limit:
            raise fail(
                status,
                f"Request too large on tokens per minute (TPM): Limit {limit}, Requested {requested}",
                code="rate_limit_exceeded",
            )

    return rule


def has_credit_for(tokens):
    """OpenRouter."""

    def rule(seen):
        if seen.max_tokens > tokens:
            raise fail(
                402, f"This needs more credits. You asked for more, but can only afford {tokens}."
            )

    return rule


def mistral(seen):
    if "stream_options" in seen.body:
        problem = {"type": "extra_forbidden", "loc": ["body", "stream_options"], "msg": "Extra"}
        raise Fail(422, {"object": "error", "message": {"detail": [problem]}})
    if not all(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]) for call in _calls(seen)):
        raise fail(400, "A tool call id must be a-z, A-Z, 0-9, with a length of 9.")
    if "tool user" in " ".join(message["role"] for message in seen.body["messages"]):
        raise fail(400, "Unexpected role 'user' after role 'tool'")


def gemini(seen):
    for call in _calls(seen):
        if not call.get("extra_content", {}).get("google", {}).get("thought_signature"):
            raise Fail(
                400, [{"error": {"message": "Function call is missing a thought_signature"}}]
            )


def deepseek(seen):
    replies = [message for message in seen.body["messages"] if message["role"] == "assistant"]
    if "tools" in seen.body and not all("reasoning_content" in reply for reply in replies):
        raise fail(400, "The reasoning_content has to be passed back.")
