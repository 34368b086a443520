"""Sending what is in the outbox: in order for each chat, and until it has gone."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count

from agent.clock import Clock
from gateway.delivery.previews import Preview, PreviewQuota
from gateway.envelopes import Chat, Incoming, OutboxItem, Post
from gateway.platforms.base import Moved, Part, Platform, TryLater, Undeliverable
from gateway.runtime import metrics
from gateway.runtime.lanes import Lanes, backoff
from gateway.store import chats, outbox
from gateway.store.db.database import Database

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 8  # So that the end of an outage is soon noticed.


class Delivery:
    def __init__(
        self, database: Database, platforms: Mapping[str, Platform], clock: Clock, streaming: bool
    ) -> None:
        self._database = database
        self._clock = clock
        self._streaming = streaming
        self._allowances = {name: PreviewQuota() for name in platforms}
        self._previews: dict[asyncio.Task[None], Preview] = {}
        self.platforms = platforms
        self.lanes = Lanes(self._drain, clock)
        # Set in a process that does not send itself, to tell the one that does.
        self.elsewhere: Callable[[Chat], Awaitable[None]] | None = None

    async def resume(self) -> None:
        for chat in await outbox.unsent_chats(self._database, self.platforms):
            self.lanes.wake(chat)

    async def cancel(self) -> None:
        for task in self._previews:
            task.cancel()
        await self.lanes.cancel()

    async def post(self, chat: Chat, post: Post) -> None:
        await outbox.post(self._database, chat, [post])
        for preview in self._previews.values():
            preview.overtaken |= preview.chat == chat
        self.lanes.wake(chat)

    @contextmanager
    def preview(self, asked: Incoming) -> Iterator[Preview]:
        name = asked.chat.platform
        preview = Preview(self.platforms[name], asked, self._allowances[name], self._streaming)
        self._previews[task := asyncio.create_task(preview.run())] = preview
        task.add_done_callback(self._previews.pop)
        try:
            yield preview
        finally:
            preview.end()

    async def _drain(self, chat: Chat) -> None:
        if chat.platform not in self.platforms:  # Another process serves it.
            return None
        if self.elsewhere:
            return await self.elsewhere(chat)
        for message in await outbox.unsent(self._database, chat):
            try:
                await self._send(chat, message)
                metrics.count("replies", "sent")
            except Moved as moved:
                await chats.move(self._database, chat, new := Chat(chat.platform, moved.new_id))
                return self.lanes.wake(new)
            except Undeliverable as error:
                log.error("A reply to %s chat %s was refused: %s", chat.platform, chat.id, error)
                metrics.count("replies", "refused")
                if message.post.data is not None:
                    await self.post(chat, Post(f"{message.post.text} could not be sent: {error}"))
            await outbox.remove(self._database, message)

    async def _send(self, chat: Chat, message: OutboxItem) -> None:
        platform, post = self.platforms[chat.platform], message.post
        parts = (
            platform.split(post.text, post.markdown)
            if post.data is None
            else [Part(post.text, data=post.data)]
        )
        for number in range(message.parts_sent, len(parts)):
            last = number + 1 == len(parts)
            part = replace(
                parts[number],
                key=f"{message.key}-{number}",
                reply_to=None if number else post.reply_to,
                buttons=post.buttons if last else (),
            )
            if number or not post.replaces:
                await self._send_part(platform, chat.id, part)
            else:
                await self._replace(platform, chat.id, post.replaces, part)
            if not last:
                await outbox.record_progress(self._database, message, number + 1)

    async def _replace(self, platform: Platform, chat_id: str, preview: str, part: Part) -> None:
        try:
            await platform.edit(chat_id, preview, part)
        except (TryLater, Undeliverable):
            await self._send_part(platform, chat_id, part)
            with suppress(TryLater, Undeliverable):
                await platform.delete(chat_id, preview)

    async def _send_part(self, platform: Platform, chat_id: str, part: Part) -> None:
        for failures in count():
            try:
                await platform.send(chat_id, part)
                return
            except TryLater as error:
                delay = error.seconds or min(backoff(failures), _LONGEST_PAUSE)
                log.warning(
                    "Sending on %s failed (%s). Next try in %.0f s.", platform.name, error, delay
                )
                await self._clock.sleep(delay)
            except Undeliverable as error:
                if not part.entities or isinstance(error, Moved):
                    raise
                break
        links = [entity["url"] for entity in part.entities if "url" in entity]
        for plain in platform.split("\n".join([part.text, *links]), markdown=False):
            await self._send_part(platform, chat_id, replace(part, text=plain.text, entities=()))
