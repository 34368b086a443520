"""An album, or a paste that the client has split, arrives in pieces and is one message."""

from dataclasses import replace

from agent.clock import Clock
from gateway.envelopes import InboxItem, Incoming
from gateway.media.limits import LONGEST_TEXT
from gateway.store import inbox
from gateway.store.db.database import Database

_PASTE_SECONDS, _ALBUM_SECONDS = 2.0, 0.8
_LOOK_SECONDS = 0.1
_LATEST_SECONDS = 10  # By the times at which two pieces were sent.
_HARD_CUT = 4_096


def may_have_more_parts(message: Incoming) -> bool:
    return bool(message.album or message.may_continue)


def continues(first: Incoming, later: Incoming) -> bool:
    if (first.chat, first.sender) != (later.chat, later.sender):
        return False
    if first.album or later.album:
        return first.album == later.album
    soon = later.sent_at - first.sent_at <= _LATEST_SECONDS
    return first.may_continue and soon and not later.attachments and later.text.strip() != "/stop"


async def gather_parts(item: InboxItem, database: Database, clock: Clock) -> InboxItem:
    """Wait for more pieces until there is a pause. An ordinary message waits for nothing."""
    quiet = 0.0
    while may_have_more_parts(item.message) and not item.attempts:
        backlog = await inbox.waiting(database, item.conversation_id, [item.message.chat.platform])
        by_them = (
            i for i in backlog.items if i.id > item.id and i.message.sender == item.message.sender
        )
        if (piece := next(by_them, None)) and continues(item.message, piece.message):
            whole = _joined(item.message, piece.message)
            item, quiet = await inbox.merge(database, [item, piece], whole), 0
        elif piece or quiet >= (_ALBUM_SECONDS if item.message.album else _PASTE_SECONDS):
            break
        else:
            await clock.sleep(_LOOK_SECONDS)
            quiet += _LOOK_SECONDS
    return item


def _joined(first: Incoming, later: Incoming) -> Incoming:
    """A client cuts at a line's end if it can, and drops that line break."""
    mid_line = first.text and len(first.text) % _HARD_CUT == 0
    return replace(
        first,
        text=("" if mid_line else "\n").join(filter(None, [first.text, later.text])),
        addressed=first.addressed or later.addressed,
        attachments=first.attachments + later.attachments,
        may_continue=later.may_continue and len(first.text) < LONGEST_TEXT,
    )
