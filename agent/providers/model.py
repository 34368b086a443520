"""A model that can be called: an endpoint, its limits, and retries."""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext
from copy import copy
from dataclasses import replace

from agent.clock import REAL_TIME, Clock
from agent.events import Retrying, TextDelta, TextWithdrawn
from agent.offload import offload
from agent.providers import anthropic_messages, chat_completions, responses
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.failure_streak import FailureStreak
from agent.providers.inline_thinking import CLOSE, OPEN, lacks_opening_tag
from agent.providers.listing import with_alternatives
from agent.providers.reply_filter import StreamFilter, clean_reply
from agent.providers.reply_limits import SizeLimit, check_call_count
from agent.providers.token_caps import TokenCaps
from agent.providers.tuning import Effort
from agent.providers.usage import estimate_usage
from agent.providers.windows import ModelLimits
from agent.providers.wire import Reply, Request, Wire
from agent.providers.workarounds import NO_TOOLS, Workarounds, name_effort

log = logging.getLogger(__name__)

# Every wire protocol, by its `api_mode`.
WIRES: dict[str, Wire] = {
    "chat_completions": chat_completions.stream,
    "anthropic_messages": anthropic_messages.stream,
    "codex_responses": responses.stream,
}

ModelEvent = TextDelta | TextWithdrawn | Retrying | Reply

_MAX_RETRIES = {ErrorKind.TRANSIENT: 5, ErrorKind.CROWDED: 5, ErrorKind.BAD_CALL: 2}
_MAX_CHANGES = 12  # To one request, for its server to take it.


class Model:
    """A model that can be called, with retries.

    It remembers what the server's errors teach it: what the server refuses (`Workarounds`), how
    many tokens it allows (`TokenCaps`), or that requests have to come one at a time.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        limits: ModelLimits,
        wire: Wire | None = None,
        clock: Clock = REAL_TIME,
    ) -> None:
        self.endpoint = endpoint
        self.failures = FailureStreak()
        self._caps = TokenCaps(endpoint, limits, clock)
        self._workarounds = Workarounds.known(endpoint, limits)
        self._wire = wire or WIRES[endpoint.api_mode]
        self._clock = clock
        self._by_effort = {endpoint.tuning.reasoning_effort: self}
        self._unopened = 0  # How many replies in a row have begun inside a thinking tag.
        self._queue: asyncio.Lock | nullcontext[None] = nullcontext()

    @property
    def name(self) -> str:
        return self.endpoint.model

    @property
    def limits(self) -> ModelLimits:
        return self._caps.limits

    @property
    def takes_tools(self) -> bool:
        return NO_TOOLS not in self._workarounds.refused

    @property
    def refuses_effort(self) -> bool:
        effort = self.endpoint.tuning.reasoning_effort
        return effort is not None and name_effort(effort) in self._workarounds.refused

    @property
    def notices(self) -> dict[str, str]:
        """What its users should be told once, by subject: all that it has had to do without."""
        about = {**self._workarounds.refused, **self._caps.notices}
        return {f"{self.name} {subject}": text for subject, text in about.items() if text}

    def confirm_limits(self, limits: ModelLimits) -> None:
        """Replace provisional limits by the server's own, which have the same window and tools."""
        self._caps.limits = replace(limits, max_output=limits.max_output or self.limits.max_output)

    def with_window(self, window: int) -> "Model":
        """The same model, treated as having another window."""
        return Model(self.endpoint, replace(self.limits, window=window), self._wire, self._clock)

    def with_effort(self, effort: Effort | None) -> "Model":
        """The same model at another reasoning effort.

        It learns its own workarounds, since a server may refuse a thing only while it reasons.
        """
        if effort not in self._by_effort:
            twin = self._by_effort[effort] = copy(self)
            tuning = replace(self.endpoint.tuning, reasoning_effort=effort)
            twin.endpoint = replace(self.endpoint, tuning=tuning)
            twin._workarounds = Workarounds.known(self.endpoint, self.limits)
        return self._by_effort[effort]

    async def complete(self, request: Request) -> Reply:
        """Return the whole reply, for a caller that has no use for streaming."""
        return [event async for event in self.stream(request) if isinstance(event, Reply)][-1]

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """Yield the answer's text as it comes, and then the whole reply.

        A request that is refused for its form is changed and sent again at once. One that meets an
        outage is sent again after a wait, but not once the time for a reply has gone by.
        """
        request = self._tune(request)
        workarounds = self._workarounds
        overcome = ""
        changes = retries = 0
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self.endpoint.reply_seconds
        while True:
            try:
                async with self._queue, aclosing(self._attempt(request, workarounds)) as events:
                    async for event in events:
                        if overcome and isinstance(event, Reply):
                            event = replace(event, overcome=overcome)
                        yield event
                return
            except ProviderError as error:
                changed = self._change(request, workarounds, error)
                if changed and changes < _MAX_CHANGES:
                    request, workarounds = changed
                    overcome = str(error)
                    changes += 1
                    yield TextWithdrawn()
                    continue
                self.failures.note_failure(error.kind, request.tools)
                seconds = min(request.retry_seconds, deadline - loop.time())
                delay = await self._prepare_retry(error, retries, seconds)
                retries += 1
                yield Retrying(str(error), delay)
            await self._clock.sleep(delay)
            request = replace(request, retry_seconds=request.retry_seconds - delay)

    def _tune(self, request: Request) -> Request:
        """The request with the user's settings for this model, and within its limits."""
        tuning = self.endpoint.tuning
        return replace(
            request,
            max_tokens=min(request.max_tokens, self._caps.max_output),
            temperature=tuning.temperature,
            reasoning_effort=tuning.reasoning_effort,
            extra_body=tuning.extra_body,
        )

    async def _attempt(
        self, request: Request, workarounds: Workarounds
    ) -> AsyncGenerator[ModelEvent, None]:
        """Send the request once. Workarounds are remembered only when they have led to a reply."""
        sent = workarounds.apply(request)
        visible = StreamFilter(starts_thinking=self._unopened > 0)
        async with aclosing(self._wire(self.endpoint, sent)) as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    for delta in await offload(len(event.text), visible.add, event.text):
                        yield delta
                else:
                    raw = event
        self._remember(workarounds)
        self.failures.note_success()
        reply = await offload(len(raw.text), self._clean, raw, sent)
        if not reply.usage.prompt_tokens:
            reply = replace(reply, usage=estimate_usage(sent, raw))
        for rest in visible.finish(reply.text):
            yield rest
        yield reply

    def _clean(self, raw: Reply, sent: Request) -> Reply:
        """The reply as its reader gets it. One that was not streamed meets its limits here."""
        arguments = (call["function"]["arguments"] for call in raw.calls)
        SizeLimit().add(len(raw.text) + sum(map(len, arguments)))
        reply = clean_reply(self._with_opening_tag(raw), sent.tools)
        check_call_count(len(reply.calls))
        return reply

    def _with_opening_tag(self, reply: Reply) -> Reply:
        """The reply, marked as all thinking if it was cut off inside a tag that is always open."""
        if self._unopened > 1 and reply.stop == "length" and CLOSE not in reply.text:
            return replace(reply, text=OPEN + reply.text)
        if reply.text:
            self._unopened = self._unopened + 1 if lacks_opening_tag(reply.text) else 0
        return reply

    def _remember(self, workarounds: Workarounds) -> None:
        if workarounds is self._workarounds:
            return
        for thing in workarounds.refused.keys() - self._workarounds.refused.keys():
            log.warning("%s is no longer sent `%s`, which its server refuses.", self.name, thing)
        self._workarounds |= workarounds

    def _change(
        self, request: Request, workarounds: Workarounds, error: ProviderError
    ) -> tuple[Request, Workarounds] | None:
        """What to try next if the error calls for another request, and not for the same again."""
        if more := workarounds.after(error, workarounds.apply(request), self.endpoint):
            return request, more
        max_tokens = self._caps.lower(request.max_tokens, error)
        return (replace(request, max_tokens=max_tokens), workarounds) if max_tokens else None

    async def _prepare_retry(self, error: ProviderError, retries: int, seconds: float) -> float:
        """Return how long to wait before the next try. Raise the error if there should be none."""
        if error.kind is ErrorKind.NOT_FOUND and self.endpoint.api_mode in WIRES:
            raise await with_alternatives(error, self.endpoint)
        delay = error.retry_after
        if delay is None:
            delay = 2**retries * random.uniform(0.5, 1)
        if retries >= _MAX_RETRIES.get(error.kind, 0) or delay > seconds:
            raise error
        if error.kind is ErrorKind.CROWDED and not isinstance(self._queue, asyncio.Lock):
            log.warning("%s From now on it gets one request at a time.", error)
            self._queue = asyncio.Lock()
        log.warning("%s Trying again in %.1f s.", error, delay)
        return delay
