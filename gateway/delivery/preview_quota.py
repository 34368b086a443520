"""When a preview or a typing indicator may be sent. Each chat pays only for its own troubles.

Previews are paced by audience, so a group's topics share one pace. A preview needs a whole pause
with no message before it, and that pause has room for two: the preview, and an answer. So answers
that come faster than the pause leave no room for previews, and a burst of them is waited out.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from agent.clock import Clock
from gateway.envelopes import Chat
from gateway.platforms.base import TryLater
from gateway.runtime.rate_limit import RateLimit
from gateway.store import previews
from gateway.store.db.database import Database

_MAX_CALLS_PER_SECOND = 12  # On one platform, which leaves most of its overall limit to answers.
_MAX_WAIT = 60  # Seconds. No platform counts messages over a longer time.
MIN_SHARED_PAUSE = 3  # A shorter pause is not worth a write for each message.


class PreviewQuota:
    """The share of the platforms' rate limits that previews and typing may take.

    In a cluster it is given the database, through which the gateway and the workers share a pace.
    """

    def __init__(self, clock: Clock, shared: Database | None = None) -> None:
        self._shared = shared
        self._rate = RateLimit(_MAX_CALLS_PER_SECOND, 1, clock)
        self._paces = _Waits(clock)
        self._flood_waits = _Waits(clock)
        self._in_flight: set[Chat] = set()

    def is_paused(self, chat: Chat) -> bool:
        """Whether the platform has asked for a wait there."""
        return self._flood_waits.left(chat.audience) > 0

    async def count_answer(self, chat: Chat, pause: float) -> None:
        """Count a message that is about to be sent. It never waits for a preview."""
        await self._change_wait(chat, pause, _wait_after_answer)

    async def try_call(
        self, chat: Chat, call: Callable[[], Awaitable[object]], pause: float | None = None
    ) -> bool:
        """Make the call if the quota allows one now, and return whether it went through.

        Nothing is queued. A call that shows text has a `pause`, and typing has none.
        """
        is_early = pause is not None and self._paces.left(chat.audience) > 0
        if is_early or self.is_paused(chat) or chat in self._in_flight:
            return False
        if not self._rate.allows(chat.platform):
            return False
        self._in_flight.add(chat)
        try:
            if pause is not None and await self._change_wait(chat, pause, _wait_after_try) > 0:
                return False
            await call()
        except TryLater as error:
            self._flood_waits.set(chat.audience, error.seconds or 1)
            return False
        finally:
            self._in_flight.remove(chat)
        return True

    async def _change_wait(
        self, chat: Chat, pause: float, rule: Callable[[float, float], float]
    ) -> float:
        """Apply a rule to the seconds until the next preview, and return what they were."""
        change = partial(rule, pause)
        if self._shared and pause >= MIN_SHARED_PAUSE:
            wait = await previews.change_wait(self._shared, chat.audience, change)
        else:
            wait = self._paces.left(chat.audience)
        self._paces.set(chat.audience, change(wait))
        return wait


def _wait_after_answer(pause: float, wait: float) -> float:
    return min(max(wait + pause / 2, pause), _MAX_WAIT)


def _wait_after_try(pause: float, wait: float) -> float:
    """A preview that comes too early is skipped, and adds nothing to the wait."""
    return min(wait, _MAX_WAIT) if wait > 0 else pause


class _Waits:
    """A countdown for each audience. Those that have run out are forgotten."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ends: dict[str, float] = {}
        self._pruned_at = clock.monotonic()

    def left(self, audience: str) -> float:
        now = self._clock.monotonic()
        return max(self._ends.get(audience, now) - now, 0)

    def set(self, audience: str, seconds: float) -> None:
        now = self._clock.monotonic()
        self._ends[audience] = now + seconds
        if now - self._pruned_at > _MAX_WAIT:
            self._ends = {key: end for key, end in self._ends.items() if end > now}
            self._pruned_at = now
