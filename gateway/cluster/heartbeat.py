"""A worker's heartbeat, and its watch over the other workers' heartbeats."""

import logging
from datetime import datetime, timedelta

from agent.clock import Clock
from gateway.store import leases, workers
from gateway.store.db.database import Database

log = logging.getLogger(__name__)


class Heartbeat:
    """Shows that one worker lives, and retries the jobs of those that do not.

    An outage of the database silences every worker. So a worker judges the others only once its
    own beats have been regular for `dead_after`, which has given them that long to be heard again.
    """

    def __init__(self, database: Database, clock: Clock, worker: int, dead_after: float) -> None:
        self._database = database
        self._clock = clock
        self._worker = worker
        self._dead_after = dead_after
        self._last_beat = self._regular_since = clock.monotonic()

    async def beat(self) -> None:
        """Call this four times in each `dead_after`."""
        at = await workers.beat(self._database, self._worker)
        now = self._clock.monotonic()
        if now - self._last_beat > self._dead_after / 2:
            self._regular_since = now
        self._last_beat = now
        if now - self._regular_since >= self._dead_after:
            await self._take_from_the_dead(at - timedelta(seconds=self._dead_after))

    async def _take_from_the_dead(self, since: datetime) -> None:
        """The time is fixed beforehand, as an outage may delay these writes."""
        if count := await leases.retry_stalled(self._database, since):
            log.warning("A worker has stopped. Its jobs are being retried: %d.", count)
        await workers.forget_dead(self._database, since)
