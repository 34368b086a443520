import asyncio
from dataclasses import replace

import pytest

from agent.providers.chat_completions import to_wire
from agent.providers.chat_reply import ReplyBuilder
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.model import Model
from agent.providers.windows import ModelLimits
from agent.providers.wire import Request
from tests.fakes.models import Fail, Say
from tests.fakes.server import FakeClock
from tests.support import ROUTES, assistant, connect, user

HELLO = Request([user("hi")])
every_route = pytest.mark.parametrize("provider", ROUTES)


@every_route
async def test_retries_wait_as_long_as_the_server_says(model, clock, provider):
    model.script = [Fail(429, headers={"retry-after": "17"}), Fail(529), "Hello."]
    assert (await connect(model, provider, clock=clock).complete(HELLO)).text == "Hello."
    assert clock.slept[0] == 17 and 1 <= clock.slept[1] <= 2


@every_route
async def test_a_cut_stream_or_an_error_inside_one_is_retried(model, provider):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    model.script = [
        Say("First try", drop_after=3),
        Say("Second try", error_event=overloaded),
        "Third",
    ]
    assert (await connect(model, provider).complete(HELLO)).text == "Third"


@every_route
async def test_a_stream_that_stalls_in_mid_sentence_is_retried(model, provider):
    model.script = [Say("One two three", before_the_end=asyncio.Event().wait), "Again"]
    endpoint = replace(connect(model, provider).endpoint, stall_seconds=0.2)
    assert (
        await Model(endpoint, ModelLimits(9_000), clock=FakeClock()).complete(HELLO)
    ).text == "Again"


@pytest.mark.parametrize(
    ("failure", "tries"),
    [(Fail(503), 6), (Fail(400), 1), (Fail(429, headers={"retry-after": "3600"}), 1)],
)
async def test_retries_end(model, failure, tries):
    model.otherwise = failure
    with pytest.raises(ProviderError, match=str(failure.status)):
        await connect(model).complete(HELLO)
    assert len(model.requests) == tries


def on_the_wire(message, endpoint):
    return to_wire(Request([message]), endpoint)[0]


async def test_a_refused_key_names_the_cure_and_not_the_key(model):
    endpoint = Endpoint.of("openai", base_url=model.url, api_key="wrong-key-123456")
    with pytest.raises(ProviderError, match="threadkeep setup") as raised:
        await Model(endpoint, ModelLimits(9_000)).complete(HELLO)
    assert raised.value.kind is ErrorKind.AUTH and "wrong-key" not in str(raised.value)


async def test_an_output_cap_as_large_as_the_window_is_lowered(model):
    model.window = 4_096
    assert (await connect(model).complete(replace(HELLO, max_tokens=4_096))).text == "re: hi"
    assert len(model.refused) == 1 and 1_000 < model.requests[0].max_tokens < 4_096


async def test_a_stated_output_limit_is_remembered(model):
    model.script = [Fail(400, {"error": {"message": "the valid range of max_tokens is [1, 1000]"}})]
    connected = connect(model)
    await connected.complete(HELLO)
    await connected.complete(HELLO)
    assert [seen.max_tokens for seen in model.requests] == [4_096, 1_000, 1_000]


async def test_openrouter_is_told_the_session_and_not_to_cut_the_prompt(model):
    await connect(model, "openrouter").complete(replace(HELLO, session="s1"))
    body = model.requests[0].body
    assert (body["session_id"], body["plugins"]) == (
        "s1",
        [{"id": "context-compression", "enabled": False}],
    )


def reply_from(*deltas, endpoint):
    builder = ReplyBuilder()
    for delta in deltas:
        builder.add({"choices": [{"delta": delta}]})
    return builder.reply(endpoint)


def test_calls_without_indexes_or_ids_are_assembled_and_their_signatures_kept():
    endpoint = Endpoint.of("custom", "m", "http://localhost:1")
    signed = {"extra_content": {"google": {"thought_signature": "sig"}}}
    reply = reply_from(
        {"tool_calls": [{"function": {"name": "a", "arguments": '{"x"'}, **signed}]},
        {"tool_calls": [{"function": {"arguments": ": 1}"}}]},
        {"tool_calls": [{"id": "second", "function": {"name": "b", "arguments": {"y": 2}}}]},
        endpoint=endpoint,
    )
    assert [c["function"] for c in reply.calls] == [
        {"name": "a", "arguments": '{"x": 1}'},
        {"name": "b", "arguments": '{"y": 2}'},
    ]
    assert (
        reply.calls[0]["id"]
        and on_the_wire(reply.message, endpoint)["tool_calls"][0] == reply.calls[0] | signed
    )


def test_streamed_reasoning_details_go_back_whole_and_in_order():
    endpoint, text = Endpoint.of("openrouter"), {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "zz"}
    parts = [text | {"text": "Let "}, text | {"text": "me"}, text | {"signature": "sig"}, sealed]
    reply = reply_from(
        *({"reasoning_details": [part], "reasoning": "x"} for part in parts), endpoint=endpoint
    )
    assert on_the_wire(reply.message, endpoint)["reasoning_details"] == [
        text | {"text": "Let me", "signature": "sig"},
        sealed,
    ]


def test_a_custom_server_is_recognised_by_its_host():
    deepseek = Endpoint.of("custom", "m", "https://api.deepseek.com")
    assert on_the_wire(assistant("by another model"), deepseek)["reasoning_content"] == ""
    assert Endpoint.of("custom", "m", "https://api.x.ai/v1").server.label == "xAI"
    assert (
        Endpoint.of("custom", "m", "https://api.githubcopilot.com").server.label == "GitHub Copilot"
    )


async def test_a_server_whose_slots_share_one_window_gets_one_request_at_a_time(model):
    model.script, llama = [Fail(500, {"error": "Context size has been exceeded."})], connect(model)
    assert (await llama.complete(Request([user("a")]))).text == "re: a"
    first, second = (llama.stream(Request([user(text)])) for text in "bc")
    await anext(first)
    waiting = asyncio.create_task(anext(second))
    assert (await connect(model).complete(Request([user("elsewhere")]))).text
    assert [seen.last.text for seen in model.requests[2:]] == ["b", "elsewhere"]
    await first.aclose()
    await waiting
    await second.aclose()


async def test_a_template_that_wants_turns_gets_several_peoples_messages_as_one(model):
    model.script, gemma = (
        [Fail(400, {"error": "Conversation roles must alternate"})],
        connect(model),
    )
    for _ in range(2):
        await gemma.complete(Request([user("a"), user("b")]))
    assert [seen.last.text for seen in model.requests] == ["b", "a\n\nb", "a\n\nb"]
