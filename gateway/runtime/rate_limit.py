"""How often something may happen, for each of many keys."""

from collections import OrderedDict

from agent.clock import Clock

_MOST_KEYS = 10_000


class RateLimit:
    """A burst of `count` is allowed, and then that many in every `seconds`."""

    def __init__(self, count: int, seconds: float, clock: Clock) -> None:
        self._step, self._seconds = seconds / count, seconds
        self._clock = clock
        self._paid_until: OrderedDict[str, float] = OrderedDict()

    def allows(self, key: str = "") -> bool:
        now = self._clock.now()
        until = max(self._paid_until.get(key, now), now) + self._step
        if until - now > self._seconds + self._step / 2:
            return False
        self._paid_until[key] = until
        self._paid_until.move_to_end(key)
        if len(self._paid_until) > _MOST_KEYS:
            self._paid_until.popitem(last=False)
        return True
