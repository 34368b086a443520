"""Sending what is in the outbox: in order for each chat, and until it has gone."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager

from agent.clock import Clock
from agent.events import Event
from gateway.delivery.posts import Posting
from gateway.delivery.previews import Preview, Previews
from gateway.envelopes import Chat, Incoming, OutboxItem, Post
from gateway.platforms.base import Moved, Platform
from gateway.runtime.lanes import Lanes
from gateway.runtime.slots import without_slots
from gateway.store import chats, outbox
from gateway.store.db.database import Database

_OUTBOX_POLL_SECONDS = 0.2


class Delivery:
    """Everything that goes out to a chat: the outbox, in one lane for each chat, and previews.

    A worker sends no posts itself. It is given `forward`, which tells the gateway that does.
    """

    def __init__(
        self,
        database: Database,
        platforms: Mapping[str, Platform],
        clock: Clock,
        streaming: bool,
        forward: Callable[[Chat], Awaitable[None]] | None = None,
    ) -> None:
        self._database = database
        self._platforms = platforms
        self._clock = clock
        self._forward = forward
        self.previews = Previews(database, platforms, streaming)
        self._lanes = Lanes(self._drain, clock)
        self._undisturbed: set[Chat] = set()  # Their lanes have been idle since a write began.
        self._prefetched: dict[Chat, list[OutboxItem]] = {}

    async def post(self, chat: Chat, post: Post) -> None:
        """Put something in the outbox, and have it sent."""
        await outbox.post(self._database, chat, [post])
        self.note_post(chat)

    async def wait_for_files(self, chat: Chat) -> None:
        """Wait until the chat's files have gone, so that its outbox holds one at a time."""
        await self._wait_while(outbox.has_file, chat)

    async def wait_until_sent(self, chat: Chat) -> None:
        """Wait until each of the chat's posts has been sent or set aside."""
        await self._wait_while(outbox.has_unsent, chat)

    async def _wait_while(
        self, holds: Callable[[Database, Chat], Awaitable[bool]], chat: Chat
    ) -> None:
        if not await holds(self._database, chat):
            return
        async with without_slots():
            while await holds(self._database, chat):  # noqa: ASYNC110
                await asyncio.sleep(_OUTBOX_POLL_SECONDS)  # The sender may be another process.

    def note_post(self, chat: Chat) -> None:
        """Send a post that has entered the outbox in mid-turn. It may stand below a preview."""
        self.previews.overtake(chat)
        self.wake(chat)

    def wake(self, chat: Chat) -> None:
        """Send whatever the chat's outbox holds."""
        self._undisturbed.discard(chat)
        self._prefetched.pop(chat, None)
        self._lanes.wake(chat)

    async def wake_after(self, chat: Chat, write: Awaitable[list[OutboxItem] | None]) -> None:
        """Wait for a write that may return the chat's outbox, and send that without reading it.

        If the chat's lane has run meanwhile, some of it may have been sent, so it is read again.
        """
        if not self._lanes.is_busy(chat):
            self._undisturbed.add(chat)
        unsent = await write
        is_current = chat in self._undisturbed
        self.wake(chat)
        if is_current and unsent is not None:
            self._prefetched[chat] = unsent

    async def resume(self) -> None:
        """Send whatever any chat's outbox holds."""
        for chat in await outbox.unsent_chats(self._database, self._platforms):
            self.wake(chat)

    async def idle(self) -> None:
        await self._lanes.idle()

    async def cancel(self) -> None:
        await self._lanes.cancel()
        await self.previews.cancel()

    def largest_upload(self, chat: Chat) -> int:
        return self._platforms[chat.platform].largest_upload

    def show(self, chat: Chat, event: Event) -> None:
        """Show an event of a running turn, on platforms that can."""
        self._platforms[chat.platform].show(chat.id, event)

    def preview(self, asked: Incoming, resumed: bool = False) -> AbstractContextManager[Preview]:
        """Show that this message is being answered, for as long as the block runs."""
        return self.previews.show(asked, resumed)

    async def _drain(self, chat: Chat) -> None:
        unsent = self._prefetched.pop(chat, None)
        if chat.platform not in self._platforms:  # Another process serves it.
            return
        if self._forward:
            await self._forward(chat)
            return
        if unsent is None:
            unsent = await outbox.unsent(self._database, chat)
        platform = self._platforms[chat.platform]
        if len(unsent) == outbox.BATCH:
            self.wake(chat)
        try:
            for item in unsent:
                posting = Posting(item, chat, platform, self.previews, self._database, self._clock)
                if not await posting.run():
                    self.wake(chat)
        except Moved as moved:
            new = Chat(chat.platform, moved.new_id)
            await chats.move(self._database, chat, new)
            self.wake(new)
