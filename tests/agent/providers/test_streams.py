"""Streams whose form is bent, and what they say was billed."""

import json

import pytest

from agent.messages import arguments_of
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.usage import read_usage
from agent.providers.wire import Request
from tests.fakes.models import Say
from tests.fakes.models.habits import FRAMINGS, HABITS
from tests.support import connect, user

HELLO = Request([user("hi")])
PROVIDERS = {"chat/completions": "custom", "messages": "anthropic", "responses": "openai"}
TEXT = "Grüße\u2028 aus 東京 🙂"
CALLS = [("find", {"what": {"of": "keys"}}), ("find", {"what": "hat"}), ("ring", {})]
BENDS = [
    pytest.param(provider, bend, id=f"{provider}-{name}")
    for protocol, provider in PROVIDERS.items()
    for name, bend in [
        *((habit.__name__, {"habits": [habit]}) for habit in HABITS[protocol]),
        *((framing.__name__, {"framing": framing}) for framing in FRAMINGS),
        ("all at once", {"habits": HABITS[protocol]}),
    ]
]


def body(content, kind="application/json"):
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    return Say(framing=lambda events: (kind, text.encode()))


@pytest.mark.parametrize(("provider", "bend"), BENDS)
async def test_a_bent_stream_gives_its_text_and_calls_at_the_first_try(model, provider, bend):
    model.script = [Say(TEXT, CALLS, thinking="Hm.", **bend)]
    reply = await connect(model, provider).complete(HELLO)
    assert reply.text == TEXT and len(model.requests) == 1
    assert [(call["function"]["name"], arguments_of(call)) for call in reply.calls] == CALLS
    assert len({call["id"] for call in reply.calls}) == 3 and reply.usage.prompt_tokens


CHAT_CALL = {"id": "1", "function": {"name": "ring", "arguments": '"{\\"times\\": 2}"'}}
USE = {"type": "tool_use", "id": "1", "name": "ring", "input": {"times": 2}}
ITEM = {"type": "function_call", "call_id": "1", "name": "ring", "arguments": '{"times": 2}'}


@pytest.mark.parametrize(
    ("provider", "whole"),
    [
        (
            "custom",
            {"choices": [{"message": {"content": "Hi", "tool_calls": [CHAT_CALL]}}]},
        ),
        (
            "anthropic",
            {
                "type": "message",
                "content": [{"type": "text", "text": "Hi"}, USE],
                "stop_reason": "tool_use",
            },
        ),
        ("openai", {"object": "response", "output": [{"type": "message", "content": "Hi"}, ITEM]}),
    ],
)
async def test_a_server_that_does_not_stream_is_understood(model, provider, whole):
    model.script = [body(whole)]
    reply = await connect(model, provider).complete(HELLO)
    assert (reply.text, arguments_of(reply.calls[0])) == ("Hi", {"times": 2})


@pytest.mark.parametrize(
    "answer",
    [
        body("<html>Welcome</html>", "text/html"),
        body({"status": "ok"}),
        body('data: {"choices": [{"delta": {"tool_calls": [7]}}]}\n\n'),
    ],
)
async def test_what_is_no_reply_at_all_is_a_plain_error_and_is_not_retried(model, answer):
    model.otherwise = answer
    with pytest.raises(ProviderError, match="not as a model server does") as raised:
        await connect(model).complete(HELLO)
    assert raised.value.kind is ErrorKind.REFUSED and len(model.requests) == 1


@pytest.mark.parametrize(
    ("report", "output", "dollars"),
    [
        ({"completion_tokens": 5, "total_tokens": 45, "cost_in_usd_ticks": 2 * 10**7}, 35, 0.002),
        ({"completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 30}}, 35, None),
        (
            {"completion_tokens": 35, "completion_tokens_details": {"reasoning_tokens": 30}},
            35,
            None,
        ),
        ({"completion_tokens": 5, "cost": 0.25}, 5, 0.25),
        ({"completion_tokens": 5, "cost": {"total_cost": 0.25}}, 5, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, 0, 1.25),
        ({"cost": 0, "is_byok": True}, 0, None),
    ],
)
def test_reasoning_is_billed_once_and_a_servers_own_bill_is_read(report, output, dollars):
    usage = read_usage({"prompt_tokens": 10, **report})
    assert (usage.prompt_tokens, usage.completion_tokens, usage.dollars) == (10, output, dollars)
