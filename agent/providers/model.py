"""A model that can be called: an endpoint, its limits, and retries."""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext
from dataclasses import replace

from agent.clock import REAL_TIME, Clock
from agent.events import Retrying, TextDelta
from agent.providers import anthropic_messages, chat_completions, responses
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.windows import ModelLimits
from agent.providers.wire import Reply, Request, Wire

log = logging.getLogger(__name__)

# Every wire protocol, by its `api_mode`.
WIRES: dict[str, Wire] = {
    "chat_completions": chat_completions.stream,
    "anthropic_messages": anthropic_messages.stream,
    "codex_responses": responses.stream,
}

_RETRIES = 5
_USUAL_OUTPUT = 16_384
_LONGEST_OUTPUT = 32_000
_SHORTEST_OUTPUT = 128


class Model:
    def __init__(
        self,
        endpoint: Endpoint,
        limits: ModelLimits,
        wire: Wire | None = None,
        clock: Clock = REAL_TIME,
    ) -> None:
        self.endpoint = endpoint
        self.limits = limits
        self._wire = wire or WIRES[endpoint.api_mode]
        self._clock = clock
        self._alternating = False
        self._queue: asyncio.Lock | nullcontext[None] = nullcontext()

    @property
    def name(self) -> str:
        return self.endpoint.model

    def within(self, window: int) -> "Model":
        """The same model, treated as having another window."""
        return Model(self.endpoint, replace(self.limits, window=window), self._wire, self._clock)

    async def complete(self, request: Request) -> Reply:
        return [event async for event in self.stream(request) if isinstance(event, Reply)][-1]

    async def stream(self, request: Request) -> AsyncGenerator[TextDelta | Retrying | Reply, None]:
        """Yield the text as it comes and then the whole reply, retrying what is worth retrying."""
        longest = min(self.limits.max_output or _USUAL_OUTPUT, _LONGEST_OUTPUT)
        request = replace(
            request, max_tokens=min(request.max_tokens, longest), alternating=self._alternating
        )
        for attempt in range(_RETRIES + 1):
            try:
                async with self._queue, aclosing(self._wire(self.endpoint, request)) as events:
                    async for event in events:
                        yield event
                return
            except ProviderError as error:
                if attempt == _RETRIES:
                    raise
                if error.kind is ErrorKind.ALTERNATION and not request.alternating:
                    self._alternating, request = True, replace(request, alternating=True)
                    continue
                if error.kind is ErrorKind.OUTPUT_CAP:
                    request = self._with_lower_cap(request, error)
                    continue
                if error.kind is ErrorKind.CROWDED and not isinstance(self._queue, asyncio.Lock):
                    log.warning("%s From now on it gets one request at a time.", error)
                    self._queue = asyncio.Lock()
                delay = _delay(error, attempt, request.retry_seconds)
                log.warning("%s Trying again in %.1f s.", error, delay)
                yield Retrying(str(error), delay)
            await self._clock.sleep(delay)
            request = replace(request, retry_seconds=request.retry_seconds - delay)

    def _with_lower_cap(self, request: Request, error: ProviderError) -> Request:
        cap = request.max_tokens // 4
        if error.max_output:
            self.limits = replace(self.limits, max_output=error.max_output)
            cap = error.max_output
        elif error.window and error.prompt_tokens:
            cap = (error.window - error.prompt_tokens) * 3 // 4
        cap = cap if cap < request.max_tokens else request.max_tokens // 4
        return replace(request, max_tokens=max(cap, _SHORTEST_OUTPUT))


def _delay(error: ProviderError, attempt: int, retry_seconds: float) -> float:
    """How long to wait before the next try. Raises the error if there should be none."""
    delay = error.retry_after
    if delay is None:
        delay = 2**attempt * random.uniform(0.5, 1)
    if error.kind not in (ErrorKind.TRANSIENT, ErrorKind.CROWDED) or delay > retry_seconds:
        raise error
    return delay
