"""Deleting the previews that no answer has replaced, also after a crash."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from agent.clock import REAL_TIME
from gateway.envelopes import Incoming
from gateway.platforms.base import Platform
from gateway.runtime.lanes import Lanes
from gateway.runtime.retries import GaveUp, attempt
from gateway.store import previews
from gateway.store.db.database import Database
from gateway.store.previews import PreviewMessage


class PreviewCleanup:
    """Keeps track of previews' messages, and deletes each in a lane of its own."""

    def __init__(self, database: Database, platforms: Mapping[str, Platform]) -> None:
        self._database = database
        self._platforms = platforms
        self._lanes = Lanes(self._delete, REAL_TIME)

    async def track(self, message: PreviewMessage, asked: Incoming | None) -> None:
        await previews.add(self._database, message, asked)

    def delete(self, message: PreviewMessage) -> None:
        """Have a message deleted, through any outage."""
        self._lanes.wake(message)

    async def delete_leftovers(self, asked: Incoming) -> None:
        """Delete what earlier attempts at answering this message have shown."""
        for message in await previews.abandon_for(self._database, asked):
            self.delete(message)

    async def sweep(self) -> None:
        """Delete the previews of turns that have ended."""
        for message in await previews.abandon_ended(self._database, list(self._platforms)):
            self.delete(message)

    async def cancel(self) -> None:
        await self._lanes.cancel()

    async def _delete(self, message: PreviewMessage) -> None:
        platform = self._platforms[message.platform]
        delete = partial(platform.delete, message.chat_id, message.message_id)
        with suppress(GaveUp):  # It has gone already, or is out of the bot's reach.
            await attempt(f"Deleting a preview on {platform.name}", [delete], REAL_TIME)
        await previews.remove(self._database, message)
