"""How often something may happen, for each of many keys."""

from collections import OrderedDict

from agent.clock import Clock

_MAX_KEYS = 10_000


class RateLimit:
    """A token bucket for each key: a burst of `count`, and then that many in every `seconds`.

    A bucket is stored as one number, the time at which it will be full again. Each event moves
    that time on by one interval, and is refused if it would then be over `seconds` away. When
    there are too many keys, the one whose last allowed event is oldest is forgotten.
    """

    def __init__(self, count: int, seconds: float, clock: Clock) -> None:
        self._interval = seconds / count
        self._seconds = seconds
        self._clock = clock
        self._full_at: OrderedDict[str, float] = OrderedDict()

    def allows(self, key: str = "") -> bool:
        """Whether one more event may happen now. If it may, it is counted."""
        now = self._clock.monotonic()
        full_at = max(self._full_at.get(key, now), now) + self._interval
        if full_at - now > self._seconds + self._interval / 2:  # The half absorbs rounding.
            return False
        self._full_at[key] = full_at
        self._full_at.move_to_end(key)
        if len(self._full_at) > _MAX_KEYS:
            self._full_at.popitem(last=False)
        return True
