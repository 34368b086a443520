"""An album, or a paste that the client has split, arrives in parts and is one message."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from agent.clock import Clock
from gateway.envelopes import InboxItem, Incoming
from gateway.media.limits import MAX_TEXT_CHARS
from gateway.store import inbox
from gateway.store.db.database import Database

# How long a silence has to be before the message counts as whole.
_PASTE_SILENCE = 2.0
_ALBUM_SILENCE = 0.8

_POLL_SECONDS = 0.1
_MAX_GAP_SECONDS = 10  # Between the times at which two parts of a paste were sent.
_HARD_CUT = 4_096  # Where a client cuts a paste that has no line break to cut at.


def may_have_more_parts(message: Incoming) -> bool:
    return bool(message.album or message.may_continue)


class Multipart:
    """Joins a message's parts. A retry, or a command that acts in mid-turn, is never one."""

    def __init__(
        self, database: Database, clock: Clock, acts_in_mid_turn: Callable[[Incoming], bool]
    ) -> None:
        self._database = database
        self._clock = clock
        self._acts_in_mid_turn = acts_in_mid_turn

    def continues(self, first: Incoming, later: Incoming) -> bool:
        if later.stored_as or (first.chat, first.sender) != (later.chat, later.sender):
            return False
        if first.album or later.album:
            return first.album == later.album
        return (
            first.may_continue
            and later.sent_at - first.sent_at <= _MAX_GAP_SECONDS
            and not later.attachments
            and not self._acts_in_mid_turn(later)
        )

    async def gather(self, item: InboxItem) -> InboxItem:
        """The item with all its parts, waited for until a silence. Most messages wait for none."""
        if item.attempts or not may_have_more_parts(item.message):
            return item
        parts = await self._parts_of(item)
        if len(parts) == 1:
            return item
        return await inbox.merge(self._database, parts, _join([each.message for each in parts]))

    async def _parts_of(self, first: InboxItem) -> list[InboxItem]:
        parts = [first]
        size = len(first.message.text)
        async with aclosing(self._more_from_sender(first)) as arrivals:
            async for later in arrivals:
                if not self.continues(parts[-1].message, later.message):
                    break
                parts.append(later)
                size += len(later.message.text)
                if size > MAX_TEXT_CHARS or not may_have_more_parts(later.message):
                    break
        return parts

    async def _more_from_sender(self, first: InboxItem) -> AsyncGenerator[InboxItem]:
        """Yield what its sender has sent after an item, until they fall silent."""
        platforms = [first.message.chat.platform]
        long_enough = _ALBUM_SILENCE if first.message.album else _PASTE_SILENCE
        last_read = first.id
        silence = 0.0
        while True:
            backlog = await inbox.waiting(
                self._database, first.conversation_id, platforms, after=last_read
            )
            for item in backlog.items:
                last_read = item.id
                if item.message.sender == first.message.sender:
                    silence = 0
                    yield item
            if silence >= long_enough:
                return
            await self._clock.sleep(_POLL_SECONDS)
            silence += _POLL_SECONDS


def _join(parts: list[Incoming]) -> Incoming:
    """The parts as one. A client cuts at a line's end if it can, and drops that line break."""
    texts = [part.text for part in parts if part.text]
    ended = [text if len(text) % _HARD_CUT == 0 else f"{text}\n" for text in texts[:-1]]
    text = "".join([*ended, *texts[-1:]])
    return replace(
        parts[0],
        text=text,
        addressed=any(part.addressed for part in parts),
        attachments=tuple(each for part in parts for each in part.attachments),
        may_continue=parts[-1].may_continue and len(text) <= MAX_TEXT_CHARS,
    )
