"""Whether the connection to Discord works, judged across logins."""

import math

from agent.clock import Clock
from gateway.runtime.restarts import Restarts

_SILENCE_TIMEOUT = 90  # Two heartbeats.


class Liveness:
    """When Discord last showed that the connection is alive, and how often a session begins."""

    def __init__(self, clock: Clock) -> None:
        self.sessions = Restarts(clock)
        self.last_failure: str | None = None  # Why a login failed or ended, if none works since.
        self._clock = clock
        self._heard_at = clock.monotonic()

    def note_alive(self) -> None:
        self._heard_at = self._clock.monotonic()
        self.last_failure = None

    def is_silent(self, since: float = -math.inf) -> bool:
        """Whether nothing has been heard for too long, counted from `since` at the earliest."""
        return self._clock.monotonic() - max(since, self._heard_at) > _SILENCE_TIMEOUT

    def problem(self) -> str | None:
        if self.sessions.is_looping:
            return f"it is in a login loop: {self.sessions.streak} short sessions in a row"
        if self.is_silent():
            return self.last_failure or "the gateway has gone silent"
        return None
