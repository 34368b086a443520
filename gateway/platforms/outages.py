"""Telling the refusal of one call from an outage, where the failure itself does not say which.

A 404 may mean that this call will never work, or that a proxy answers every call so. The
difference shows in a probe: a trivial call that a working platform always answers.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from http.client import responses

from gateway.platforms.base import TryLater, Undeliverable
from gateway.runtime.retries import describe

log = logging.getLogger(__name__)

CALL_TIMEOUT = 60  # For a whole call, however its answer trickles in. A file has longer.
_MIN_BYTES_PER_SECOND = 20_000
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)


class Ambiguous(TryLater):
    """A failure that may be the call's own fault. Without a probe, it counts as an outage."""


def classify_status(platform: str, status: int) -> TryLater:
    """The failure for an HTTP status that came without one of the platform's own reasons.

    The response's body is left out, since a proxy's error page may quote the request.
    """
    answer = f"{status} {responses.get(status, '')}".strip()
    kind = Ambiguous if 400 <= status < 500 and status not in _PASSING else TryLater
    return kind(f"{platform} or a proxy answered {answer}")


class OutageCheck:
    """Classifies every failure of one platform's calls as `TryLater` or `Undeliverable`."""

    def __init__(self, probe: Callable[[], Awaitable[object]]) -> None:
        self._probe = probe
        self._is_down = False  # The probe has failed, and nothing has worked since.

    @asynccontextmanager
    async def classifying(self, file_size: int = 0) -> AsyncIterator[None]:
        """Wrap one call, which moves a file of that many bytes, and end it if it hangs.

        An ambiguous or unforeseen failure is a refusal if the probe works.
        """
        began_in_outage = self._is_down
        try:
            async with _deadline(CALL_TIMEOUT + file_size / _MIN_BYTES_PER_SECOND):
                yield
        except Exception as failure:
            if not isinstance(failure, TryLater | Undeliverable):
                log.exception("A call to a platform failed in an unforeseen way.")
            elif not isinstance(failure, Ambiguous):
                raise
            await self._require_platform()
            if began_in_outage:  # It may have ended between the call and the probe.
                raise TryLater(describe(failure)) from failure
            raise Undeliverable(describe(failure)) from failure
        self._is_down = False

    async def _require_platform(self) -> None:
        """Raise `TryLater` unless the probe works."""
        try:
            async with _deadline(CALL_TIMEOUT):
                await self._probe()
        except Exception as outage:
            self._is_down = True
            if isinstance(outage, TryLater):
                raise
            raise TryLater(describe(outage)) from outage
        self._is_down = False


@asynccontextmanager
async def _deadline(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError as hang:
        raise TryLater(f"a call has not ended in {seconds:.0f} s") from hang
