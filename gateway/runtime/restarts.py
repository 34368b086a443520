"""Noticing that something keeps starting again."""

import math

from agent.clock import Clock

STABLE_SECONDS = 150  # Longer than any back-off between two starts.
_MIN_STREAK_FOR_A_LOOP = 4


class Restarts:
    """Counts the starts that have come in quick succession. A quiet spell ends the streak."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._streak = 0
        self._latest = -math.inf

    def note(self) -> None:
        self._streak = self.streak + 1
        self._latest = self._clock.monotonic()

    @property
    def streak(self) -> int:
        return self._streak if self._clock.monotonic() - self._latest < STABLE_SECONDS else 0

    @property
    def is_looping(self) -> bool:
        return self.streak >= _MIN_STREAK_FOR_A_LOOP
