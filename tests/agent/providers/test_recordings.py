"""Real exchanges with many services. The vendors' SDKs, reading the same bytes, say what is right."""

import json
from dataclasses import dataclass

import anthropic
import openai
import pytest
from aiohttp import web
from ruamel.yaml import YAML

from agent.events import TextDelta
from agent.messages import arguments_of
from agent.providers.connections import close_connections
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.model import Model
from agent.providers.windows import ModelLimits
from agent.providers.wire import Request
from tests.fakes import specs
from tests.fakes.server import FakeClock, Server
from tests.missing_data import needs_data
from tests.support import user

pytestmark = needs_data("model-recordings/MANIFEST.tsv")

FOLDER = specs.DATA / "model-recordings"
ASK = [user("hi")]
# By a part of the cassette's name: the error's kind, and words that its message has to keep.
ERRORS = {
    "name_suggestion": (ErrorKind.NOT_FOUND, ("proo", "sonet", "flahs")),
    "tool_regular_error": (ErrorKind.NOT_FOUND, ("non-existent",)),
    "interleaved_function_calls": (ErrorKind.REFUSED, ("No tool output found",)),
    "auth_error": (ErrorKind.AUTH, ("API key", "API Key", "Authentication", "Unauthorized")),
    "invalid_api_keys": (ErrorKind.AUTH, ("Incorrect API key",)),
    "azure_grok": (ErrorKind.TRANSIENT, ("exceeded rate limit",)),
    "context_length_exceeded": (ErrorKind.OVERFLOW, ("too long",)),
}


@dataclass
class Exchange:
    url: str
    status: int
    content_type: str
    body: bytes

    @property
    def api_mode(self):
        if "/responses" in self.url:
            return "codex_responses"
        return "anthropic_messages" if "/messages" in self.url else "chat_completions"


def cassettes():
    manifest = FOLDER / "MANIFEST.tsv"
    lines = manifest.read_text().splitlines()[1:] if manifest.exists() else []
    return [line.partition("\t")[0] for line in lines] or ["none"]


def load(name):
    text = (FOLDER / name).read_text(encoding="utf-8").replace(": !binary", ": !!binary")
    cassette = YAML(typ="safe").load(text)
    for each in cassette.get("interactions") or cassette["http_interactions"]:
        request, response = each["request"], each["response"]
        body = response.get("body") or json.dumps(response["parsed_body"])
        body = body["string"] if isinstance(body, dict) else body
        headers = {key.lower(): values[0] for key, values in response["headers"].items()}
        yield Exchange(
            request.get("url") or request["uri"],
            response.get("code") or response["status"]["code"],
            headers["content-type"],
            body if isinstance(body, bytes) else body.encode(),
        )


class Replay(Server):
    def __init__(self, exchange):
        super().__init__()

        async def answer(request):
            headers = {"content-type": exchange.content_type}
            return web.Response(body=exchange.body, status=exchange.status, headers=headers)

        self.app.router.add_post("/{path:.*}", answer)


async def read_messages(url, exchange):
    async with (
        anthropic.AsyncAnthropic(base_url=url, api_key="k") as client,
        client.messages.stream(model="m", max_tokens=9, messages=ASK) as stream,
    ):
        reply = await stream.get_final_message()
    usage = reply.usage
    read = usage.cache_read_input_tokens or 0
    prompt = usage.input_tokens + read + (usage.cache_creation_input_tokens or 0)
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]
    return text, calls, (prompt, usage.output_tokens, read)


async def read_responses(url, exchange):
    async with openai.AsyncOpenAI(base_url=url, api_key="k") as client:
        events = [e async for e in await client.responses.create(model="m", input=ASK, stream=True)]
    reply = events[-1].response
    usage = reply.usage
    calls = [item for item in reply.output if item.type == "function_call"]
    return (
        reply.output_text,
        [(call.call_id, call.name, json.loads(call.arguments)) for call in calls],
        (usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens),
    )


async def read_chat(url, exchange):
    """The SDK's own accumulator cannot take Mistral's blocks, so its chunks are added up here."""
    async with openai.AsyncOpenAI(base_url=url, api_key="k") as client:
        if "event-stream" not in exchange.content_type:
            chunks = [await client.chat.completions.create(model="m", messages=ASK)]
            deltas = [chunks[0].choices[0].message]
        else:
            stream = await client.chat.completions.create(model="m", messages=ASK, stream=True)
            chunks = [chunk async for chunk in stream]
            deltas = [chunk.choices[0].delta for chunk in chunks if chunk.choices]
    text, calls = "", {}
    for delta in deltas:
        content = delta.content or ""
        text += content if isinstance(content, str) else "".join(b.get("text", "") for b in content)
        for piece in delta.tool_calls or []:
            call = calls.setdefault(piece.index, [piece.id, piece.function.name, ""])
            call[2] += piece.function.arguments or ""
    usage = [chunk.usage for chunk in chunks if chunk.usage][-1]
    output = usage.total_tokens - usage.prompt_tokens
    if "vercel" in exchange.url and "gemini" in chunks[-1].model:  # Its bill shows this.
        output += usage.completion_tokens_details.reasoning_tokens
    read = usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else 0
    parsed = [(call_id, name, json.loads(given)) for call_id, name, given in calls.values()]
    return text, parsed, (usage.prompt_tokens, output, read)


READERS = {
    "anthropic_messages": read_messages,
    "codex_responses": read_responses,
    "chat_completions": read_chat,
}


@pytest.mark.parametrize("name", cassettes(), ids=lambda name: name[-60:])
async def test_a_recording_is_read_as_the_sdk_reads_it_or_gets_its_kind(name):
    for exchange in load(name):
        async with Replay(exchange) as server:
            endpoint = Endpoint.of("custom", "m", server.url, api_mode=exchange.api_mode)
            model = Model(endpoint, ModelLimits(100_000), clock=FakeClock())
            try:
                if exchange.status == 200:
                    await check_reply(model, await READERS[exchange.api_mode](server.url, exchange))
                else:
                    await check_error(model, next(v for part, v in ERRORS.items() if part in name))
            finally:
                await close_connections()


async def check_reply(model, expected):
    text, calls, tokens = expected
    *events, reply = [event async for event in model.stream(Request(ASK))]
    assert reply.text == text and reply.stop == "end"
    assert all(isinstance(event, TextDelta) for event in events)
    assert "".join(event.text for event in events) == text.lstrip()
    assert [(c["id"], c["function"]["name"], arguments_of(c)) for c in reply.calls] == calls
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.cache_read_tokens) == tokens


async def check_error(model, expected):
    kind, words = expected
    with pytest.raises(ProviderError) as raised:
        await model.complete(Request(ASK))
    assert raised.value.kind is kind
    assert any(word in str(raised.value) for word in words) and "{" not in str(raised.value)
