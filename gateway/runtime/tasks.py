"""Running several coroutines side by side, or one again and again."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

log = logging.getLogger(__name__)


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


async def repeat(chore: Callable[[], Awaitable[None]], pause: float) -> None:
    """Do a chore for ever, with a pause after each time. A failure is logged, and ends nothing."""
    while True:
        try:
            await chore()
        except Exception:
            log.exception("A chore failed, and will be done again.")
        await asyncio.sleep(pause)
