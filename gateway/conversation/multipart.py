"""An album, or a paste that the client has split, arrives in parts and is one message."""

from collections.abc import Callable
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
    """Joins a message's parts. A command that acts in mid-turn is never one of them."""

    def __init__(
        self, database: Database, clock: Clock, acts_in_mid_turn: Callable[[Incoming], bool]
    ) -> None:
        self._database = database
        self._clock = clock
        self._acts_in_mid_turn = acts_in_mid_turn

    def continues(self, first: Incoming, later: Incoming) -> bool:
        if (first.chat, first.sender) != (later.chat, later.sender):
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
        silence = 0.0
        while may_have_more_parts(item.message) and not item.attempts:
            later = await self._next_from_sender(item)
            if later and self.continues(item.message, later.message):
                whole = _join(item.message, later.message)
                item = await inbox.merge(self._database, item, later, whole)
                silence = 0
            elif later or silence >= (_ALBUM_SILENCE if item.message.album else _PASTE_SILENCE):
                break
            else:
                await self._clock.sleep(_POLL_SECONDS)
                silence += _POLL_SECONDS
        return item

    async def _next_from_sender(self, item: InboxItem) -> InboxItem | None:
        platforms = [item.message.chat.platform]
        backlog = await inbox.waiting(self._database, item.conversation_id, platforms)
        later = (each for each in backlog.items if each.id > item.id)
        return next((each for each in later if each.message.sender == item.message.sender), None)


def _join(first: Incoming, later: Incoming) -> Incoming:
    """Two parts as one. A client cuts at a line's end if it can, and drops that line break."""
    cut_in_mid_line = first.text and len(first.text) % _HARD_CUT == 0
    separator = "" if cut_in_mid_line else "\n"
    return replace(
        first,
        text=separator.join(filter(None, [first.text, later.text])),
        addressed=first.addressed or later.addressed,
        attachments=first.attachments + later.attachments,
        may_continue=later.may_continue and len(first.text) < MAX_TEXT_CHARS,
    )
