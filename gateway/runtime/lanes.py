"""One task at a time for each key, and any number of keys at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from agent.clock import Clock

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_MAX_DELAY = 60


def backoff(failures: int) -> float:
    """Seconds to wait before a retry: doubling with each failure, up to a minute."""
    return min(2.0 ** min(failures, 10), _MAX_DELAY)


class Lanes(Generic[K]):
    """Runs `drain(key)` after each `wake(key)`, never twice at once for one key.

    Wakes that come while it runs make it run once more. If it fails, it is retried with a back-off.
    An idle key costs nothing.
    """

    def __init__(self, drain: Callable[[K], Awaitable[None]], clock: Clock) -> None:
        self._drain = drain
        self._clock = clock
        self._woken: set[K] = set()
        self._tasks: dict[K, asyncio.Task[None]] = {}

    def wake(self, key: K) -> None:
        self._woken.add(key)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._work(key))

    def is_busy(self, key: K) -> bool:
        return key in self._tasks

    async def _work(self, key: K) -> None:
        failures = 0
        try:
            while key in self._woken:
                self._woken.discard(key)
                try:
                    await self._drain(key)
                except Exception:
                    log.exception("Work for %s failed, and will be tried again.", key)
                    await self._clock.sleep(backoff(failures))
                    failures += 1
                    self._woken.add(key)
        finally:
            del self._tasks[key]

    async def wait_for(self, key: K, seconds: float) -> bool:
        """Wait a while for one key's work, and say whether it has ended."""
        if key in self._tasks:
            await asyncio.wait([self._tasks[key]], timeout=seconds)
        return key not in self._tasks

    async def idle(self) -> None:
        while tasks := [task for task in self._tasks.values() if not task.done()]:
            await asyncio.wait(tasks)

    async def cancel(self, *keys: K) -> None:
        """Cancel the work for those keys, or all of it."""
        tasks = [task for key, task in self._tasks.items() if key in keys or not keys]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for key in [key for key, task in self._tasks.items() if task in tasks]:
            del self._tasks[key]  # One that never began has not done this itself.
