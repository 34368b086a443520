"""The one policy for an item that fails, in any queue.

    work ──► done
     │ Outage    wait, and try the same form again, for as long as it takes
     │ Refusal   go on to the next, simpler form
     │ a fault   try once more, and then go on to the next form
     ▼
    no form is left ──► GaveUp: the queue sets the item aside, says so, and goes on

An item can also fail in a way that looks like an outage, such as a time-out. If probes get
through while the item still does not, that counts as a refusal.

Attempts that end with the process are counted in the item's row. They use up the forms too.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from agent.clock import Clock
from agent.errors import ThreadkeepError
from agent.providers.errors import ProviderError
from agent.redaction import redact
from gateway.runtime.lanes import backoff

log = logging.getLogger(__name__)

T = TypeVar("T")

Form = Callable[[], Awaitable[T]]  # One way of doing an item's work.
Probe = Callable[[], Awaitable[bool]]  # It tries something trivial in the item's place.

MAX_CRASHES = 7
_CRASHES_BEFORE_SIMPLEST = 5
_TRIES_FOR_A_FORM = 2
_MAX_OUTAGE_DELAY = 8  # So that the end of an outage is soon noticed.
_FAILURES_BETWEEN_PROBES = 16  # About two minutes.
_FAILURES_AFTER_PROBE = 3  # The outage may have ended just before it.
_PROBES_FOR_A_REFUSAL = 2
_MAX_REASON_CHARS = 300


class Outage(Exception):
    """A failure that is not the item's fault. `seconds` is the wait, if the other side named it."""

    def __init__(self, reason: object, seconds: float | None = None) -> None:
        super().__init__(reason)
        self.seconds = seconds


class Refusal(Exception):
    """A failure that no retry of the same form will change."""


class GaveUp(Exception):
    """No form of an item has worked. Its text is the reason, which is fit for a log or a chat."""

    def __init__(self, reason: str, attempts: int) -> None:
        super().__init__(reason)
        self.attempts = attempts


async def attempt(
    what: str,
    forms: Sequence[Form[T]],
    clock: Clock,
    *,
    crashes: int = 0,
    reraise: tuple[type[Exception], ...] = (),
    probe: Probe | None = None,
) -> T:
    """Return the result of the first form that works, or raise `GaveUp`.

    `what` names the item in the log, and holds none of its text. `crashes` is how many earlier
    attempts were cut short. Errors in `reraise` are the caller's to handle.
    """
    if crashes >= MAX_CRASHES:
        raise GaveUp("I was restarted several times while working on it", crashes)
    if crashes >= _CRASHES_BEFORE_SIMPLEST:
        forms = forms[-1:]
    outages = _Outages(what, clock, probe)
    attempts = crashes
    reason = ""
    for form in forms:
        for _ in range(_TRIES_FOR_A_FORM):
            attempts += 1
            try:
                return await outages.wait_out(form)
            except reraise:
                raise
            except Refusal as refusal:
                reason = describe(refusal)
                log.warning("%s was refused: %s", what, reason)
                break
            except Exception as fault:
                reason = describe(fault)
                log.exception("%s failed.", what)
    raise GaveUp(reason, attempts)


@dataclass
class _Outages:
    """Waits for an outage to end, unless the probes show that only this item fails.

    One probe may slip through an outage that comes and goes. So it takes two in a row, and a
    failure of the item after each. A further form needs one more.
    """

    what: str
    clock: Clock
    probe: Probe | None
    _passed: int = 0  # Probes in a row that got through.
    _failures_since_probe: int = 0

    async def wait_out(self, form: Form[T]) -> T:
        failures = 0
        while True:
            try:
                return await form()
            except Outage as outage:
                delay = outage.seconds or min(backoff(failures), _MAX_OUTAGE_DELAY)
                if not outage.seconds:  # A named wait is no evidence against the item.
                    failures += 1
                    if await self._is_the_items_fault():
                        raise Refusal(outage) from outage
                log.warning("%s has to wait (%s). Next try in %.0f s.", self.what, outage, delay)
                await self.clock.sleep(delay)

    async def _is_the_items_fault(self) -> bool:
        """Count a failure, and send a probe if one is due."""
        if self._passed == _PROBES_FOR_A_REFUSAL:
            self._passed -= 1
            return True
        self._failures_since_probe += 1
        due = _FAILURES_AFTER_PROBE if self._passed else _FAILURES_BETWEEN_PROBES
        if self.probe and self._failures_since_probe == due:
            self._failures_since_probe = 0
            self._passed = self._passed + 1 if await self.probe() else 0
        return False


def describe(error: Exception) -> str:
    """Why an attempt failed, without the item's words.

    A model's error or an unforeseen one may quote the item, so only its kind is given.
    """
    cause = error.args[0] if isinstance(error, Outage | Refusal) and error.args else error
    if isinstance(cause, ProviderError):
        return f"a call to the model failed ({cause.summary})"
    if isinstance(error, Outage | Refusal | ThreadkeepError):
        return redact(" ".join(str(error).split()))[:_MAX_REASON_CHARS].rstrip(".")
    return f"an internal error ({type(error).__name__})"
