"""Fires reminders when they are due. Waiting for them calls no model."""

import asyncio
import logging
from collections.abc import Collection

from agent.clock import Clock
from gateway.delivery.sender import Delivery
from gateway.inbox.intake import TurnQueue
from gateway.inbox.retrier import Retrier
from gateway.store import reminders
from gateway.store.db.database import Database

log = logging.getLogger(__name__)

_POLL_SECONDS = 2.0  # It polls, since another process may add one and a machine's clock may jump.


class ReminderScheduler:
    """Looks for reminders that are due, and for what the command line has left to send or retry."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        platforms: Collection[str],
        turns: TurnQueue,
        delivery: Delivery,
        retrier: Retrier,
    ) -> None:
        self._database = database
        self._clock = clock
        self._platforms = platforms
        self._turns = turns
        self._delivery = delivery
        self._retrier = retrier

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self.poll()
                except Exception:
                    log.exception("Looking for reminders failed.")
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            await self._retrier.cancel()

    async def poll(self) -> None:
        await self._retrier.retry_marked()
        await self.fire_due()
        await self._delivery.resume()

    async def fire_due(self) -> None:
        now = self._clock.now()
        while await reminders.is_any_due(self._database, self._platforms, now):
            await self._turns.fire_reminders(now)
