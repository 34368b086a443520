"""Showing a reply while it is being written. Previews yield to everything, and may be skipped."""

import asyncio
import logging
import math
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from agent.clock import REAL_TIME
from agent.events import Event
from gateway.delivery.preview_cleanup import PreviewCleanup
from gateway.delivery.preview_quota import PreviewQuota
from gateway.delivery.preview_text import PreviewText
from gateway.envelopes import Chat, Incoming
from gateway.platforms.base import Part, Platform, Undeliverable
from gateway.store.db.database import Database
from gateway.store.previews import PreviewMessage

log = logging.getLogger(__name__)

# Times are in seconds.
_TYPING_INTERVAL = 4.5
_REFRESH_INTERVAL = 20  # An ephemeral preview disappears after 30.
FIRST_PREVIEW_DELAY = 0.4  # A quicker reply needs no preview. A skipped one is retried as often.


class Previews:
    """All the previews of one process, each with a task of its own."""

    def __init__(
        self, database: Database, platforms: Mapping[str, Platform], streaming: bool
    ) -> None:
        self._platforms = platforms
        self._streaming = streaming
        self._quota = PreviewQuota(REAL_TIME, None if database.is_sqlite else database)
        self._cleanup = PreviewCleanup(database, platforms)
        self._running: dict[asyncio.Task[None], Preview] = {}
        self._by_audience: Counter[str] = Counter()

    @contextmanager
    def show(self, asked: Incoming, resumed: bool) -> Iterator["Preview"]:
        """Show that this message is being answered, for as long as the block runs.

        `resumed` says that an earlier attempt may have left a preview.
        """
        audience = asked.chat.audience
        preview = Preview(
            self._platforms[asked.chat.platform],
            asked,
            self._quota,
            self._cleanup,
            self._pause(asked.chat),
            sharers=lambda: self._by_audience[audience],
        )
        task = asyncio.create_task(preview.run(resumed))
        self._running[task] = preview
        task.add_done_callback(self._running.pop)
        self._by_audience[audience] += 1
        try:
            yield preview
        finally:
            preview.end()
            self._by_audience[audience] -= 1
            if not self._by_audience[audience]:
                del self._by_audience[audience]

    def overtake(self, chat: Chat) -> None:
        """Note that something has been posted, which may stand below the chat's preview."""
        for preview in self._running.values():
            if preview.chat == chat:
                preview.overtaken = True

    async def count_answer(self, chat: Chat) -> None:
        """Have previews leave room for a message that is about to be sent or edited."""
        if pause := self._pause(chat):
            await self._quota.count_answer(chat, pause)

    async def discard(self, chat: Chat, message_id: str) -> None:
        """Take back a preview that a post could not replace, and have it deleted."""
        message = PreviewMessage.of(chat, message_id)
        await self._cleanup.track(message, None)
        self._cleanup.delete(message)

    async def sweep(self) -> None:
        """Delete what crashes have left behind. The process that sends runs this."""
        await self._cleanup.sweep()

    async def cancel(self) -> None:
        tasks = list(self._running)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._cleanup.cancel()

    def _pause(self, chat: Chat) -> float | None:
        return self._platforms[chat.platform].preview_pause(chat.id) if self._streaming else None


class Preview:
    """The typing indicator and the growing text that one chat sees during one turn.

    The turn feeds `on_event` with its events, while `run` shows them from a task of its own. The
    text goes into an ephemeral preview where the platform has those, and otherwise into a real
    message that is edited. That message finally becomes the answer, or is deleted.
    """

    def __init__(
        self,
        platform: Platform,
        asked: Incoming,
        quota: PreviewQuota,
        cleanup: PreviewCleanup,
        pause: float | None,
        sharers: Callable[[], int],
    ) -> None:
        self._platform = platform
        self._asked = asked
        self.chat = asked.chat
        self._quota = quota
        self._cleanup = cleanup
        self._pause = pause  # Seconds between two updates of the text, or None for only typing.
        self._sharers = sharers  # How many of the group's topics take turns with that pause.
        self._key = secrets.token_hex(8)
        self._ended = asyncio.Event()
        self._text = PreviewText()
        self._message_id: str | None = None
        self._sending = False
        self.overtaken = False  # Something else has been posted, which may stand below it.

    def on_event(self, event: Event) -> None:
        """Take in an event of the turn. What it changes is shown at the next update."""
        self._text.on_event(event)

    def end(self) -> None:
        self._ended.set()

    def hand_over(self) -> str | None:
        """Return the id of the preview's message, if a post can replace it at once.

        The caller then owns that message. Otherwise `run` deletes it in the end. Only a turn's
        first post can replace it, since a later preview may have been sent ahead of that post.
        """
        can_be_replaced = not (self._sending or self.overtaken or self._quota.is_paused(self.chat))
        self.overtaken = True
        if not can_be_replaced:
            return None
        message_id = self._message_id
        self._message_id = None
        return message_id

    async def run(self, resumed: bool) -> None:
        """Keep the chat up to date until `end`, then delete the message unless a post has it."""
        try:
            if resumed:
                await self._cleanup.delete_leftovers(self._asked)
            await self._keep_up_to_date()
        except Exception:
            log.exception("A preview on %s failed.", self._platform.name)
        if self._message_id:
            self._cleanup.delete(PreviewMessage.of(self.chat, self._message_id))
            self._message_id = None

    async def _keep_up_to_date(self) -> None:
        """Show the text when it has changed or is about to disappear, and otherwise typing."""
        shown = ""
        shown_at = -math.inf
        typed_at = -math.inf
        while not self._ended.is_set():
            text = self._text.render()
            now = time.monotonic()
            expiring = not self._message_id and now - shown_at > _REFRESH_INTERVAL
            has_news = text and (text != shown or expiring)
            pause = (self._pause or 0) * self._sharers()
            is_due = pause and has_news and now >= shown_at + pause
            wait = FIRST_PREVIEW_DELAY
            if is_due and await self._try_call(self._show, self._pause):
                shown = text
                shown_at = now
                typed_at = now
                wait = min(pause, _TYPING_INTERVAL)
            elif now - typed_at >= _TYPING_INTERVAL:
                await self._try_call(lambda: self._platform.typing(self.chat.id))
                typed_at = now
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), wait)

    async def _try_call(
        self, call: Callable[[], Awaitable[object]], pause: float | None = None
    ) -> bool:
        """Make a call within the quota. Once the platform refuses one, no more text is shown."""
        try:
            return await self._quota.try_call(self.chat, call, pause)
        except Undeliverable:
            self._pause = None
            return False

    async def _show(self) -> None:
        """Show the text, or its last part if it is longer than one message."""
        text = self._text.render()
        parts = await asyncio.to_thread(self._platform.split, text, self._text.is_whole)
        if not (text and parts) or self._ended.is_set():
            return
        part = replace(parts[-1], key=self._key)
        self._sending = True
        try:
            if self._message_id:
                await self._platform.edit(self.chat.id, self._message_id, part)
            elif not await self._platform.show_ephemeral(self.chat.id, part):
                await self._send(replace(part, reply_to=self._asked.reply_to))
        finally:
            self._sending = False

    async def _send(self, part: Part) -> None:
        self._message_id = await self._platform.send(self.chat.id, part)
        if self._message_id:
            await self._cleanup.track(PreviewMessage.of(self.chat, self._message_id), self._asked)
