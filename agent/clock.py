"""Time, as something that can be handed in and replaced."""

import asyncio
import time


class Clock:
    """The wall clock and sleeping. Tests and replays pass a subclass that needs no real time."""

    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


REAL_TIME = Clock()
