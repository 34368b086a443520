"""Recording that a long turn is getting further, so that health does not take it for stuck."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agent.progress import Progress, watch_progress
from gateway.runtime.tasks import background_tasks, repeat
from gateway.store import waits
from gateway.store.db.database import Database

_RECORDS_IN_MAX_WAIT = 5


@asynccontextmanager
async def recording_progress(
    database: Database, conversation_id: int, max_wait: float
) -> AsyncIterator[None]:
    """Store the block's progress a few times in each `max_wait`. A short block writes nothing."""
    pause = max_wait / _RECORDS_IN_MAX_WAIT

    async def record(progress: Progress) -> None:
        if progress.at:
            await waits.record_progress(database, conversation_id, progress.at)

    async def keep_recording(progress: Progress) -> None:
        await asyncio.sleep(pause)
        await repeat(lambda: record(progress), pause)

    with watch_progress() as progress:
        async with background_tasks(keep_recording(progress)):
            yield
