"""Work that a process of the cluster does again and again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)


async def repeat(chore: Callable[[], Awaitable[None]], pause: float) -> None:
    """Do a chore for ever, with a pause after each time. A failure is logged, and ends nothing."""
    while True:
        try:
            await chore()
        except Exception:
            log.exception("A chore of the cluster failed, and will be done again.")
        await asyncio.sleep(pause)
