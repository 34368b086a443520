"""Retries the set-aside items that `threadkeep queue retry` has marked."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from agent.clock import Clock
from gateway.access.gate import Gate
from gateway.inbox.intake import TurnQueue
from gateway.platforms.base import Host, Platform
from gateway.runtime.lanes import Lanes
from gateway.runtime.retries import Refusal, describe
from gateway.store import requeue, set_aside
from gateway.store.db.database import Database
from gateway.store.set_aside import Item

log = logging.getLogger(__name__)


class Retrier:
    """Hands each marked item back to its queue. One that is not taken stays set aside.

    Replaying an update may call its platform. That runs in a lane for each platform, so that one
    which is out of reach holds up neither the caller nor the other items.
    """

    def __init__(
        self,
        database: Database,
        clock: Clock,
        gate: Gate,
        platforms: Mapping[str, Platform],
        host: Host,
        turns: TurnQueue,
    ) -> None:
        self._database = database
        self._gate = gate
        self._platforms = platforms
        self._host = host
        self._turns = turns
        self._replays = Lanes(self._replay_marked, clock)

    async def retry_marked(self) -> None:
        marked = await set_aside.to_retry(self._database, self._platforms)
        for item_id in marked:
            async with self._noting_failure(item_id):
                if update := await self._load_update(item_id):
                    self._replays.wake(update.chat.platform)
                else:
                    await self._require_access(item_id)
                    await requeue.put_back(self._database, item_id)
        if marked:
            await self._turns.resume()

    async def cancel(self) -> None:
        """End the replays that are under way. Their updates stay marked."""
        await self._replays.cancel()

    async def _require_access(self, item_id: int) -> None:
        """Refuse a message that the gate would not admit. Updates and reminders meet it later."""
        item = await set_aside.load(self._database, item_id)
        message = requeue.request_in(item) if item else None
        if message and not await self._gate.admits(message):
            raise Refusal("its sender is no longer allowed")

    async def _replay_marked(self, platform: str) -> None:
        for item_id in await set_aside.to_retry(self._database, [platform]):
            async with self._noting_failure(item_id):
                if update := await self._load_update(item_id):
                    await self._platforms[platform].replay(update.payload, self._host)
                    await set_aside.drop(self._database, [item_id])

    async def _load_update(self, item_id: int) -> Item | None:
        """The item, unless it is gone or belongs to another queue."""
        item = await set_aside.load(self._database, item_id)
        return item if item and item.queue == "updates" else None

    @asynccontextmanager
    async def _noting_failure(self, item_id: int) -> AsyncIterator[None]:
        try:
            yield
        except Exception as error:
            log.exception("Set-aside item %s has failed again.", item_id)
            await set_aside.note_failed_retry(self._database, item_id, describe(error))
