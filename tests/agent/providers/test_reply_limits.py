"""Replies that stall, never end or grow too large."""

import asyncio
import json
from dataclasses import replace

import pytest
from aiohttp import web

from agent.messages import arguments_of
from agent.providers import chat_reply
from agent.providers.connections import close_connections
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.model import Model
from agent.providers.reply_limits import MAX_CALLS, MAX_REPLY_CHARS
from agent.providers.tuning import Tuning
from agent.providers.windows import ModelLimits, discover
from agent.providers.wire import Request
from tests.fakes.models import Say
from tests.fakes.models.habits import frame
from tests.fakes.server import FakeClock, Server
from tests.support import ROUTES, connect, user

HELLO = Request([user("hi")])
KEEP_ALIVE = ": keep-alive\n\n"
SILENCE = 3_600


def chunk(**delta):
    return frame({"choices": [{"delta": delta}]})


def arguments(piece):
    return chunk(tool_calls=[{"index": 0, "function": {"name": "ring", "arguments": piece}}])


END = frame({"choices": [{"delta": {}, "finish_reason": "stop"}]})
ANSWER = [chunk(content="Done"), END]


class RawServer(Server):
    """Answers each request with the next script: texts to write, and seconds to pause."""

    def __init__(self):
        super().__init__()
        self.scripts = []
        self.status = 200
        self.asked = 0
        self.app.router.add_route("*", "/{path:.*}", self._answer)

    async def _answer(self, request):
        self.asked += 1
        headers = {"content-type": "text/event-stream"}
        response = web.StreamResponse(status=self.status, headers=headers)
        for step in self.scripts.pop(0):
            if isinstance(step, str):
                await response.prepare(request)
                await response.write(step.encode())
            else:
                await asyncio.sleep(step)
        return response

    def ask(self, **timeouts):
        endpoint = replace(Endpoint.of("custom", "m", self.url), **timeouts)
        return Model(endpoint, ModelLimits(9_000), clock=FakeClock()).complete(HELLO)


@pytest.fixture
async def server():
    async with RawServer() as raw:
        yield raw
        await close_connections()


async def assert_broken_off(reply, cause):
    with pytest.raises(ProviderError, match=cause) as raised:
        await reply
    assert raised.value.kind is ErrorKind.RUNAWAY


@pytest.mark.parametrize(
    "start",
    [[], [KEEP_ALIVE], [chunk(reasoning="Hm")], [arguments('{"a')], ['data: {"choi']],
    ids=["headers", "before any text", "reasoning", "arguments", "within an event"],
)
async def test_silence_in_any_phase_is_a_stall_and_is_retried(server, start):
    server.scripts = [[*start, SILENCE], *[ANSWER] * 5]
    assert (await server.ask(stall_seconds=0.2)).text == "Done"


async def test_a_server_that_always_stalls_is_given_up_with_the_cure(server):
    server.scripts = [[SILENCE]] * 6
    with pytest.raises(ProviderError, match=r"for 0\.02 s.*`stall_seconds`"):
        await server.ask(stall_seconds=0.02)


async def test_keep_alives_carry_a_reply_through_a_long_pause(server):
    server.scripts = [[chunk(content="Well. "), *[KEEP_ALIVE, 0.02] * 60, *ANSWER]]
    assert (await server.ask(stall_seconds=1)).text == "Well. Done"
    assert server.asked == 1


@pytest.mark.parametrize(
    ("status", "drip"), [(200, KEEP_ALIVE), (200, chunk(content="more ")), (500, "x")]
)
async def test_a_reply_that_never_ends_is_cut_at_its_deadline_and_not_retried(server, status, drip):
    server.status = status
    server.scripts = [[drip, 0.01] * 6_000] * 6
    await assert_broken_off(server.ask(reply_seconds=0.3), "`reply_seconds`")
    assert server.asked <= 1


@pytest.mark.parametrize(
    "piece",
    [chunk(content="x" * 50_000), chunk(reasoning="x" * 50_000), arguments("x" * 50_000)],
    ids=["text", "reasoning", "arguments"],
)
async def test_a_reply_is_cut_as_soon_as_it_is_too_long(server, piece):
    server.scripts = [[*[piece] * 41, SILENCE]]
    await assert_broken_off(server.ask(), "2,000,000 characters")
    assert server.asked == 1


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_the_other_protocols_have_the_same_limit(model, provider):
    model.count = len
    model.script = [Say("x" * (MAX_REPLY_CHARS + 1))]
    await assert_broken_off(connect(model, provider).complete(HELLO), "2,000,000 characters")


async def test_a_reply_with_too_many_calls_is_refused(model):
    model.script = [Say(calls=[("ring", {})] * (MAX_CALLS + 1))]
    await assert_broken_off(connect(model).complete(HELLO), "1,000 tool calls")


@pytest.mark.parametrize(
    ("limit", "status", "piece"),
    [
        ("sse.MAX_EVENT_BYTES", 200, "data: xx"),
        ("sse.MAX_EVENT_BYTES", 200, '{"a": "x'),
        ("http.MAX_EVENT_BYTES", 500, "an error"),
        ("http.MAX_STREAM_BYTES", 200, chunk()),
    ],
)
async def test_bytes_that_hold_no_reply_are_bounded_too(server, monkeypatch, limit, status, piece):
    monkeypatch.setattr(f"agent.providers.{limit}", 5_000)
    server.status = status
    server.scripts = [[piece * 1_000, SILENCE]]
    await assert_broken_off(server.ask(), "5,000 bytes")


async def test_a_probe_that_never_ends_leaves_provisional_limits(server, monkeypatch):
    monkeypatch.setattr("agent.providers.http._LOOKUP_STEPS", 0.02)
    server.scripts = [[" ", 0.01] * 6_000]
    assert (await discover(Endpoint.of("custom", "m", server.url))).provisional


async def test_arguments_are_not_parsed_again_for_every_piece(server, monkeypatch):
    parsed = []
    is_json = chat_reply._is_json
    monkeypatch.setattr(chat_reply, "_is_json", lambda text: parsed.append(1) or is_json(text))
    pieces = ['{"code": "', *["{}"] * 1_000, '"}']
    server.scripts = [["".join(map(arguments, pieces)), END]]
    [call] = (await server.ask()).calls
    assert arguments_of(call) == json.loads("".join(pieces))
    assert len(parsed) <= 100


@pytest.mark.parametrize(
    ("provider", "settings", "seconds"),
    [
        ("anthropic", {}, 90),
        ("anthropic", {"tuning": Tuning(reasoning_effort="high")}, 300),
        ("openai", {}, 300),
        ("custom", {}, 600),
        ("custom", {"stall_seconds": 5}, 5),
    ],
)
def test_the_default_silence_is_longer_where_silence_is_normal(provider, settings, seconds):
    endpoint = Endpoint.of(provider, ROUTES[provider], "http://127.0.0.1:1")
    assert replace(endpoint, **settings).max_silence == seconds


@pytest.mark.parametrize("provider", ["gemini", "xai", "openrouter", "anthropic", "openai"])
def test_every_model_has_ten_minutes_for_its_first_word_unless_the_settings_differ(provider):
    endpoint = Endpoint.of(provider, "m")
    assert endpoint.max_thinking_silence == 600
    assert replace(endpoint, stall_seconds=5).max_thinking_silence == 5


@pytest.mark.parametrize(
    ("start", "requests"),
    [
        ([], 1),
        ([chunk(role="assistant", content="")], 1),
        ([chunk(reasoning="Hm")], 1),
        ([chunk(content="Well")], 2),
    ],
    ids=["headers", "an empty opening", "reasoning", "text"],
)
async def test_the_short_default_applies_only_once_text_has_begun(
    server, monkeypatch, start, requests
):
    monkeypatch.setattr(Endpoint, "max_silence", 0.02)
    server.scripts = [[*start, 0.2, *ANSWER], ["".join(ANSWER)]]
    assert (await server.ask()).text == "Done"
    assert server.asked == requests
