"""A model server that speaks all three protocols and does what a test's script says."""

import inspect
import itertools
from dataclasses import replace
from functools import partial

from aiohttp import web

from tests.fakes.models import anthropic, chat, codex_backend, habits, responses
from tests.fakes.models.cache import PrefixCache
from tests.fakes.models.script import SUMMARY, Fail, Invalid, Say, Seen, call, count_tokens, require
from tests.fakes.server import FakeClock, Server

__all__ = ["KEY", "SUMMARY", "Fail", "FakeModel", "Say", "call", "count_tokens", "echo"]

KEY = "fake-model-key-0123456789"
PROTOCOLS = {"messages": anthropic, "chat/completions": chat, "responses": responses}


def echo(seen):
    """Answers with the start of the last thing said, without the line of time and speaker."""
    said = seen.last.text
    return f"re: {(said.partition(chr(10))[2] if said.startswith('[') else said)[:40]}"


class FakeModel(Server):
    """A model server that follows a script.

    Each step of a script is a text, a `Say`, a `Fail`, or a function of the request.
    """

    def __init__(self, window=200_000, clock=None):
        super().__init__()
        self.window = window
        self.windows = {}  # By model, where they differ.
        self.count = count_tokens
        self.thinks = False
        self.streams_only = True
        self.keeps_only = None  # Cuts the prompt silently, as Ollama does.
        self.pages = {}  # Answers to GET, by path, in place of the usual model list.
        self.rules = []  # Functions of a request that may raise `Fail`, as in `services`.
        self.script = []
        self.otherwise = echo
        self.summary_script = []
        self.summary = SUMMARY
        self.facts = "## New Facts"
        self.requests = []
        self.transcribers = []  # The model that each voice note was sent to.
        self.keys = {KEY, ""}
        self._cache = PrefixCache(clock or FakeClock())
        self._ids = itertools.count(1)
        for path, protocol in PROTOCOLS.items():
            self.app.router.add_post(f"/v1/{path}", partial(self._answer, path, protocol))
            self.app.router.add_post(f"/openai/v1/{path}", partial(self._answer, path, protocol))
        codex = partial(self._answer, "responses", codex_backend)
        self.app.router.add_post("/backend-api/codex/responses", codex)
        self.app.router.add_post("/v1/audio/transcriptions", self._transcribe)
        self.app.router.add_route("*", "/{path:.*}", self._page)

    @property
    def turns(self):
        return [seen for seen in self.requests if not (seen.is_summary or seen.is_for_facts)]

    @property
    def summaries(self):
        return [seen for seen in self.requests if seen.is_summary]

    async def _transcribe(self, request):
        """What it hears is the file's bytes."""
        form = await request.post()
        self.transcribers.append(form["model"])
        assert form["model"] and form["file"].filename.endswith((".ogg", ".mp3"))
        return web.json_response({"text": form["file"].file.read().decode()})

    async def _page(self, request):
        if request.path in self.pages:
            page = self.pages[request.path]
            return web.json_response(page() if callable(page) else page)
        if not self.pages and request.path.startswith("/v1/models/"):
            window = self.windows.get(request.path.rpartition("/")[2], self.window)
            return web.json_response({"max_input_tokens": window, "max_tokens": 64_000})
        if not self.pages and request.path == "/v1/models":
            windows = {"fake-model": self.window, **self.windows}
            listing = [{"id": name, "context_length": size} for name, size in windows.items()]
            return web.json_response({"data": listing})
        return web.json_response({"error": {"message": "not found"}}, status=404)

    async def _answer(self, name, protocol, request):
        headers = request.headers
        key = (
            headers.get("x-api-key")
            or headers.get("api-key")
            or headers.get("authorization", "")[7:]
        )
        if key not in self.keys:
            return web.json_response(protocol.error(f"Incorrect API key: {key}"), status=401)
        try:
            seen = self._admit(name, protocol, await request.json(), request.headers)
            seen.port = request.transport.get_extra_info("peername")[1]
            say = await self._next_step(seen)
        except Invalid as invalid:
            self.refused.append(str(invalid))
            return web.json_response(protocol.error(str(invalid)), status=400)
        except Fail as fail:
            body = fail.body if fail.body is not None else protocol.error("scripted failure")
            return web.json_response(body, status=fail.status, headers=fail.headers)
        reported = replace(
            seen, tokens=say.prompt_tokens or min(seen.tokens, self.keeps_only or 10**9)
        )
        events = list(protocol.events(reported, say, self._ids))
        for habit in say.habits:
            events = list(habit(events))
        return await _stream(request, events, say)

    def _admit(self, name, protocol, body, headers):
        require(body.get("stream") is True or not self.streams_only, "this fake only streams")
        seen = Seen(name, body, headers, *protocol.read(body, headers))
        sizes = [self.count(block.text) + 3 for block in seen.blocks]
        seen.tokens = sum(sizes)
        window = self.windows.get(body["model"], self.window)
        if seen.tokens > window:
            self.refused.append(f"{seen.tokens} tokens in a window of {window}")
            raise Fail(400, protocol.overflow(seen.tokens, window))
        if protocol is chat and seen.tokens + seen.max_tokens > window:
            raise Invalid(
                f"This model's maximum context length is {window} tokens. However, you requested "
                f"more ({seen.tokens} in the messages, {seen.max_tokens} in the completion)."
            )
        for rule in self.rules:
            rule(seen)
        self._cache.use(seen, sizes)
        self.requests.append(seen)
        return seen

    async def _next_step(self, seen):
        if seen.is_summary:
            step = self.summary_script.pop(0) if self.summary_script else self.summary
        elif seen.is_for_facts:
            step = self.facts
        else:
            step = self.script.pop(0) if self.script else self.otherwise
        step = step(seen) if callable(step) else step
        step = await step if inspect.isawaitable(step) else step
        if isinstance(step, Fail):
            raise replace(step)
        say = Say(step) if isinstance(step, str) else step
        return replace(say, thinking="Let me see.") if self.thinks and say.thinking is None else say


async def _stream(request, events, say):
    if say.error_event:
        events = [*events[:-2], say.error_event]
    frames = [": keep-alive\n\n", *map(habits.frame, events[: say.drop_after])]
    if say.framing or say.cut_at is not None:
        kind, body = (say.framing or habits.as_it_should_be)(events)
        end = None if say.cut_at is None else round(len(body) * say.cut_at)
        return web.Response(body=body[:end], content_type=kind)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    if say.before_the_end:
        await response.write("".join(frames[:-3]).encode())
        await say.before_the_end()
        del frames[:-3]
    await response.write("".join(frames).encode())
    if say.drop_after is not None:
        request.transport.close()
    return response
