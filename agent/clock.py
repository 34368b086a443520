"""Time, as something that can be handed in and replaced."""

import asyncio
import time


class Clock:
    """The time and sleeping. Tests and replays pass a subclass that needs no real time."""

    def now(self) -> float:
        """The wall clock, for whatever is stored or shown. It can be set back."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that only go forward, for intervals within one process."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


REAL_TIME = Clock()
