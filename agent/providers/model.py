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

_MAX_RETRIES = 5
_DEFAULT_OUTPUT_TOKENS = 16_384
_MAX_OUTPUT_TOKENS = 32_000
_MIN_OUTPUT_TOKENS = 128


class Model:
    """A model that can be called, with retries.

    It remembers what the server's errors teach it: a limit on the reply, that the roles have to
    alternate, or that requests have to come one at a time.
    """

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

    def with_window(self, window: int) -> "Model":
        """The same model, treated as having another window."""
        return Model(self.endpoint, replace(self.limits, window=window), self._wire, self._clock)

    async def complete(self, request: Request) -> Reply:
        """Return the whole reply, for a caller that has no use for streaming."""
        return [event async for event in self.stream(request) if isinstance(event, Reply)][-1]

    async def stream(self, request: Request) -> AsyncGenerator[TextDelta | Retrying | Reply, None]:
        """Yield the text as it comes and then the whole reply, retrying what is worth retrying."""
        output_cap = min(self.limits.max_output or _DEFAULT_OUTPUT_TOKENS, _MAX_OUTPUT_TOKENS)
        request = replace(
            request, max_tokens=min(request.max_tokens, output_cap), alternating=self._alternating
        )
        for attempt in range(_MAX_RETRIES + 1):
            try:
                async with self._queue, aclosing(self._wire(self.endpoint, request)) as events:
                    async for event in events:
                        yield event
                return
            except ProviderError as error:
                if attempt == _MAX_RETRIES:
                    raise
                if error.kind is ErrorKind.ALTERNATION and not request.alternating:
                    self._alternating = True
                    request = replace(request, alternating=True)
                    continue
                if error.kind is ErrorKind.OUTPUT_CAP:
                    request = self._lower_output_cap(request, error)
                    continue
                if error.kind is ErrorKind.CROWDED and not isinstance(self._queue, asyncio.Lock):
                    log.warning("%s From now on it gets one request at a time.", error)
                    self._queue = asyncio.Lock()
                delay = _retry_delay(error, attempt, request.retry_seconds)
                log.warning("%s Trying again in %.1f s.", error, delay)
                yield Retrying(str(error), delay)
            await self._clock.sleep(delay)
            request = replace(request, retry_seconds=request.retry_seconds - delay)

    def _lower_output_cap(self, request: Request, error: ProviderError) -> Request:
        """The request with a smaller `max_tokens`, after the server has refused its own.

        That is the limit that the server stated, which is remembered; or else three quarters of the
        room that the prompt leaves; or else a quarter of what was asked for.
        """
        cap = request.max_tokens // 4
        if error.max_output:
            self.limits = replace(self.limits, max_output=error.max_output)
            cap = error.max_output
        elif error.window and error.prompt_tokens:
            cap = (error.window - error.prompt_tokens) * 3 // 4
        if cap >= request.max_tokens:
            cap = request.max_tokens // 4
        return replace(request, max_tokens=max(cap, _MIN_OUTPUT_TOKENS))


def _retry_delay(error: ProviderError, attempt: int, retry_seconds: float) -> float:
    """How long to wait before the next try. Raises the error if there should be none."""
    delay = error.retry_after
    if delay is None:
        delay = 2**attempt * random.uniform(0.5, 1)
    if error.kind not in (ErrorKind.TRANSIENT, ErrorKind.CROWDED) or delay > retry_seconds:
        raise error
    return delay
