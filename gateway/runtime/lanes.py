"""One worker at a time for each key, and any number of keys at once."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

from agent.clock import Clock

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_LONGEST_PAUSE = 60


def backoff(failures: int) -> float:
    return min(2.0 ** min(failures, 10), _LONGEST_PAUSE)


class Lanes(Generic[K]):
    """Runs `drain(key)` after each `wake(key)`. An idle key costs nothing."""

    def __init__(self, drain: Callable[[K], Awaitable[None]], clock: Clock) -> None:
        self._drain = drain
        self._clock = clock
        self._woken: set[K] = set()
        self._workers: dict[K, asyncio.Task[None]] = {}

    def wake(self, key: K) -> None:
        self._woken.add(key)
        if key not in self._workers:
            self._workers[key] = asyncio.create_task(self._work(key))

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
            del self._workers[key]

    async def idle_at(self, key: K, seconds: float) -> bool:
        """Wait a while for one key's work, and say whether it has ended."""
        if key in self._workers:
            await asyncio.wait([self._workers[key]], timeout=seconds)
        return key not in self._workers

    async def idle(self) -> None:
        while workers := [worker for worker in self._workers.values() if not worker.done()]:
            await asyncio.wait(workers)

    async def cancel(self, *keys: K) -> None:
        """The work for those keys, or all of it."""
        workers = [task for key, task in self._workers.items() if key in keys or not keys]
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        for key in [key for key, task in self._workers.items() if task in workers]:
            del self._workers[key]  # One that never began has not done this itself.


@asynccontextmanager
async def background_tasks(
    *work: Coroutine[Any, Any, object],
) -> AsyncIterator[list[asyncio.Task[object]]]:
    """Run these for as long as the block does."""
    tasks = list(map(asyncio.create_task, work))
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Run these until one of them ends or fails."""
    async with background_tasks(*work) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
