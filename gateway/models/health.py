"""Which models refuse every call. A probe tells them from those that fail for one chat only."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from agent.clock import Clock
from agent.errors import ThreadkeepError
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.model import Model
from gateway.models.choices import SAY_OK
from gateway.runtime.lanes import Lanes

log = logging.getLogger(__name__)

_PROBE_INTERVAL = 60
_PROBE_TIMEOUT = 120
_MAX_WAIT = 1  # For a probe. What a slower one finds is reported by the next check.

# These are our own words. A server's may quote a chat, and anybody can read the health page.
_CAUSES = {
    ErrorKind.TRANSIENT: "Its server is busy, failing or out of reach",
    ErrorKind.AUTH: "Its key or login is refused",
    ErrorKind.DENIED: "Its account or region is not served",
    ErrorKind.QUOTA: "Its credit or spending limit is used up",
    ErrorKind.NOT_FOUND: "Its name or address is not found",
    ErrorKind.UNTRUSTED: "Its server's certificate is not trusted",
}
_OTHER_CAUSE = "Even a request for one word fails"


class ModelHealth:
    """Probes each model whose latest calls have failed, and names it if the probe fails too.

    A named model is probed again every minute, so it is cleared even if no chat calls it.
    """

    def __init__(self, look_up: Callable[[Endpoint], Awaitable[Model]], clock: Clock) -> None:
        self._look_up = look_up
        self._clock = clock
        self._suspects: dict[Endpoint, Model] = {}
        self._failed_at: dict[Endpoint, float] = {}  # When its last probe did, in monotonic time.
        self._probes = Lanes(self._probe, clock)

    async def problems(self, models: Mapping[Endpoint, Model]) -> dict[str, str]:
        suspects = {
            endpoint: model for endpoint, model in models.items() if model.failures.is_suspect
        }
        await asyncio.gather(*(self._probe_if_due(*suspect) for suspect in suspects.items()))
        return {
            f"model {model.name}".strip(): f"it refuses every call. {model.failures.cause}"
            for model in suspects.values()
            if model.failures.cause
        }

    async def close(self) -> None:
        await self._probes.cancel()

    async def _probe_if_due(self, endpoint: Endpoint, model: Model) -> None:
        is_named = bool(model.failures.cause)
        if is_named and self._clock.monotonic() - self._failed_at[endpoint] < _PROBE_INTERVAL:
            return
        if not self._probes.is_busy(endpoint):
            self._suspects[endpoint] = model
            self._probes.wake(endpoint)
        await self._probes.wait_for(endpoint, _MAX_WAIT)

    async def _probe(self, endpoint: Endpoint) -> None:
        """Ask for one word. The tools go along, as a server may refuse every request for them."""
        failures = self._suspects[endpoint].failures
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT):
                model = await self._look_up(endpoint)  # Its server may have named it since.
                await model.complete(replace(SAY_OK, tools=failures.tools))
        except (ThreadkeepError, TimeoutError) as error:
            log.warning("A probe of a failing model has failed too. %s", error)
            kind = error.kind if isinstance(error, ProviderError) else ErrorKind.TRANSIENT
            failures.cause = f"{_CAUSES.get(kind, _OTHER_CAUSE)}. The log says more."
            self._failed_at[endpoint] = self._clock.monotonic()
        else:
            failures.note_success()
