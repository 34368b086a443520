"""Tools, calls and results as text, for a runtime that keeps only a message's role and content.

Each takes the form that the model's chat template has for it. Where the template has none, it
takes the `<tool_call>` form, which many open models are trained on.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from agent.messages import Json, Message, ToolCall, arguments_of, calls_of, edit, text_of, without
from agent.providers.chat_template import ChatTemplate
from agent.providers.inline_calls import before_call, read_calls
from agent.providers.wire import Reply, Request

# It names no tag for results, as a small model would then put its call in that one.
_OFFER = """\
You have access to the following tools:
<tools>{tools}</tools>

If no tool is needed, or once you have its result, answer in words. To use a tool, reply in \
exactly this format, with no other text:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>"""
# One of these follows a result. With neither, a small model makes the same call over and over.
_DONE = "That call is done, so do not repeat it. Now tell me the outcome in a plain sentence."
_FAILED = "That call failed. Correct it, or tell me that it failed."


def with_tools_as_text(request: Request, template: ChatTemplate) -> Request:
    """The request with calls in the content, and with only such `tools` as the template shows."""
    messages = [_as_text(message, template) for message in request.messages]
    if template.shows_tools or not request.tools:
        return replace(request, messages=messages)
    return replace(request, messages=_with_offer(messages, request.tools), tools=())


def with_calls_from_text(reply: Reply, tools: Sequence[Json]) -> Reply:
    """The reply with the calls that end its text made real, as a server would have done."""
    words = before_call(reply.text)
    calls = reply.calls or read_calls(reply.text[len(words) :], tools)
    return replace(reply, text=words.rstrip(), calls=calls) if calls else reply


def _as_text(message: Message, template: ChatTemplate) -> Message:
    text = text_of(message)
    if message["role"] == "tool" and not template.shows_results:
        advice = _FAILED if message.get("is_error") else _DONE
        return {"role": "user", "content": f"<tool_response>\n{text}\n</tool_response>\n{advice}"}
    if calls := [_write_call(call, template) for call in calls_of(message)]:
        content = "\n".join(filter(None, [text, *calls]))
        return edit(without(message, "tool_calls", "provider_data"), content=content)
    return message


def _write_call(call: ToolCall, template: ChatTemplate) -> str:
    name = call["function"]["name"]
    arguments = arguments_of(call) or {}
    plain = json.dumps([{"name": name, "arguments": arguments}], ensure_ascii=False)
    return template.write_call(name, arguments) or f"<tool_call>{plain}</tool_call>"


def _with_offer(messages: Sequence[Message], tools: Sequence[Json]) -> list[Message]:
    """The messages with the tools described at the end of the system prompt."""
    offer = _OFFER.format(tools=json.dumps(list(tools), ensure_ascii=False))
    first, *rest = messages
    if first["role"] != "system":
        return [{"role": "system", "content": offer}, *messages]
    return [edit(first, content=f"{text_of(first)}\n\n{offer}"), *rest]
