"""Fires reminders when they are due. Waiting for them calls no model."""

from collections.abc import Collection

from agent.clock import Clock
from gateway.inbox.intake import TurnQueue
from gateway.store import reminders
from gateway.store.db.database import Database


class ReminderScheduler:
    """Looks for reminders that are due, and submits them for their turns."""

    def __init__(
        self, database: Database, clock: Clock, platforms: Collection[str], turns: TurnQueue
    ) -> None:
        self._database = database
        self._clock = clock
        self._platforms = platforms
        self._turns = turns

    async def fire_due(self) -> None:
        now = self._clock.now()
        while await reminders.is_any_due(self._database, self._platforms, now):
            await self._turns.fire_reminders(now)
