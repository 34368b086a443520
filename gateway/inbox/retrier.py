"""Retries the set-aside items that `threadkeep queue retry` has marked."""

import logging
from collections.abc import Mapping

from gateway.inbox.intake import TurnQueue
from gateway.platforms.base import Host, Platform
from gateway.runtime.retries import describe
from gateway.store import requeue, set_aside
from gateway.store.db.database import Database

log = logging.getLogger(__name__)


class Retrier:
    """Hands each marked item back to its queue. One that is not taken stays set aside."""

    def __init__(
        self, database: Database, platforms: Mapping[str, Platform], host: Host, turns: TurnQueue
    ) -> None:
        self._database = database
        self._platforms = platforms
        self._host = host
        self._turns = turns

    async def retry_marked(self) -> None:
        marked = await set_aside.to_retry(self._database, self._platforms)
        for item_id in marked:
            try:
                await self._retry(item_id)
            except Exception as error:
                log.exception("Set-aside item %s has failed again.", item_id)
                await set_aside.note_failed_retry(self._database, item_id, describe(error))
        if marked:
            await self._turns.resume()

    async def _retry(self, item_id: int) -> None:
        item = await set_aside.load(self._database, item_id)
        if item and item.queue == "updates":
            await self._platforms[item.chat.platform].replay(item.payload, self._host)
            await set_aside.drop(self._database, [item_id])
        else:
            await requeue.put_back(self._database, item_id)
