"""Sending one post from the outbox, part by part, under the policy for failures."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from agent.clock import Clock
from gateway.delivery.previews import Previews
from gateway.envelopes import Chat, OutboxItem, Post
from gateway.platforms.base import Moved, Part, Platform, TryLater, Undeliverable
from gateway.runtime import metrics
from gateway.runtime.lanes import backoff
from gateway.runtime.retries import GaveUp, attempt
from gateway.runtime.streaks import STREAKS
from gateway.store import giving_up, outbox
from gateway.store.db.database import Database
from gateway.store.giving_up import FailedPart
from gateway.store.payloads import UNREADABLE

log = logging.getLogger(__name__)

_MAX_SPLIT_ON_LOOP = 4_000  # Characters.
_HELD_UP = "A reply of mine is not getting through. I am still trying."


@dataclass
class Posting:
    """The work on one outbox item, which ends with it out of the outbox.

    What the platform refuses as formatted text goes as plain text. What it refuses as that is set
    aside, and the other parts still go. `Moved` is the caller's to handle.
    """

    item: OutboxItem
    chat: Chat
    platform: Platform
    previews: Previews
    database: Database
    clock: Clock
    _has_failed: bool = False

    async def run(self) -> bool:
        """Return whether all of it has gone. If not, a notice may have joined the outbox."""
        try:
            await self._send_post()
        except GaveUp as cause:
            self._has_failed = True
            await self._discard_unused_preview()
            await giving_up.on_post(self.database, self.chat, self.item, cause)
        metrics.REPLIES.labels("refused" if self._has_failed else "sent").inc()
        if not self._has_failed and self.item.post and not self.item.post.is_apology:
            STREAKS.note_done("outbox", self.chat.platform)
        return not self._has_failed

    async def _send_post(self) -> None:
        """Send the parts, from the first that has not gone yet."""
        post = self.item.post
        if post is None:
            raise GaveUp(UNREADABLE, 1)
        parts = await self._to_parts(post)
        if self.item.parts_sent >= len(parts):
            await self._discard_unused_preview()
            await self._record_progress(len(parts), len(parts))
        for number in range(self.item.parts_sent, len(parts)):
            is_first = number == 0
            part = replace(
                parts[number],
                key=f"{self.item.key}-{number}",
                reply_to=post.reply_to if is_first else None,
                buttons=post.buttons if number + 1 == len(parts) else (),
            )
            try:
                await self._send_part(part, post.replaces if is_first else None)
            except GaveUp as cause:
                kept = Post(_plain_text(part), data=part.data, buttons=tuple(part.buttons))
                await self._give_up_on_part(FailedPart(kept, number + 1, len(parts)), cause)
            else:
                await self._record_progress(number + 1, len(parts))

    # Cutting it into parts

    async def _to_parts(self, post: Post) -> list[Part]:
        if self.item.has_file:
            data = await outbox.file_of(self.database, self.item)
            return [] if data is None else [Part(post.text, data=data)]
        forms = [partial(self._split, post.text, markdown=True)] if post.markdown else []
        forms.append(partial(self._split, post.text, markdown=False))
        what = f"Formatting a reply to {self.chat}"
        return await attempt(what, forms, self.clock, crashes=self.item.attempts)

    async def _split(self, text: str, markdown: bool) -> list[Part]:
        """A long text is split in a thread, and that counts as an attempt until it has ended.

        Sending does not count, so that restarts during an outage use up no attempts.
        """
        if len(text) <= _MAX_SPLIT_ON_LOOP:
            return self.platform.split(text, markdown)
        await outbox.set_attempts(self.database, self.item, self.item.attempts + 1)
        parts = await asyncio.to_thread(self.platform.split, text, markdown)
        await outbox.set_attempts(self.database, self.item, self.item.attempts)
        return parts

    # Sending a part

    async def _send_part(self, part: Part, preview: str | None) -> None:
        """Send it, in the preview's place if there is one."""
        await self.previews.count_answer(self.chat)
        if preview and await self._replace_preview(preview, part):
            return
        forms = [partial(self._send_as_it_is, part)]
        if part.entities:
            forms.append(partial(self._send_plain, part))
        what = f"A reply to {self.chat}"
        try:
            await attempt(what, forms, self.clock, reraise=(Moved,), probe=self._say_held_up)
        except GaveUp:
            await self._discard_preview(preview)
            raise
        await self._discard_preview(preview)

    async def _replace_preview(self, preview: str, part: Part) -> bool:
        try:
            await self.platform.edit(self.chat.id, preview, part)
        except Exception:  # The part is then sent, where every failure is dealt with.
            return False
        return True

    async def _discard_preview(self, preview: str | None) -> None:
        if preview:
            await self._record(partial(self.previews.discard, self.chat, preview))

    async def _discard_unused_preview(self) -> None:
        """Discard the preview of a post that has no first part to put in its place."""
        if self.item.post and not self.item.parts_sent:
            await self._discard_preview(self.item.post.replaces)

    async def _send_as_it_is(self, part: Part) -> None:
        await self.platform.send(self.chat.id, part)

    async def _send_plain(self, part: Part) -> None:
        for plain in self.platform.split(_plain_text(part), markdown=False):
            await self._send_as_it_is(replace(part, text=plain.text, entities=()))

    async def _say_held_up(self) -> bool:
        """The probe: whether the chat takes one short line."""
        try:
            await self._send_as_it_is(Part(_HELD_UP, key=f"{self.item.key}-held"))
        except (TryLater, Undeliverable):
            return False
        return True

    # Recording what became of a part

    async def _record(self, write: Callable[[], Awaitable[object]]) -> None:
        """Repeat a write until it works. An error that left here would have the part sent again."""
        for failures in count():
            try:
                await write()
                return
            except Exception:
                log.exception("A reply to %s could not be recorded, and waits for that.", self.chat)
                await self.clock.sleep(backoff(failures))

    async def _record_progress(self, sent: int, parts: int) -> None:
        await self._record(partial(outbox.record_progress, self.database, self.item, sent, parts))

    async def _give_up_on_part(self, failed: FailedPart, cause: GaveUp) -> None:
        """The chat is told of a post's first such part only."""
        tell = not self._has_failed
        self._has_failed = True
        await self._record(
            partial(giving_up.on_part, self.database, self.chat, self.item, failed, cause, tell)
        )


def _plain_text(part: Part) -> str:
    """Its text, with the addresses that only its formatting holds."""
    links = [entity["url"] for entity in part.entities if "url" in entity]
    return "\n".join([part.text, *links])
