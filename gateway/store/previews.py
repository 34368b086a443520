"""Previews that are real messages, kept so that a crash leaves none behind in a chat.

A row is written once the message has been sent. It ends in one of two ways, never both:

    a post that replaces the preview enters the outbox ──► the row goes in that transaction
    the preview is abandoned ──► its message is deleted ──► the row goes
"""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from gateway.envelopes import Chat, Incoming
from gateway.store import cursors
from gateway.store.db.database import writes
from gateway.store.db.schema import inbox, previews

_ABANDONED = 0  # In place of an inbox id: the message is being deleted.


@dataclass(frozen=True)
class PreviewMessage:
    """Where a preview stands."""

    platform: str
    chat_id: str
    message_id: str

    @classmethod
    def of(cls, chat: Chat, message_id: str) -> "PreviewMessage":
        return cls(chat.platform, chat.id, message_id)


@writes
def add(sql: Connection, message: PreviewMessage, asked: Incoming | None) -> None:
    """Record the preview of an answer to `asked`. With None, it is abandoned already."""
    inbox_id = _inbox_id(sql, asked) if asked else None
    _remove(sql, message)
    sql.execute(insert(previews), {**asdict(message), "inbox_id": inbox_id or _ABANDONED})


def _remove(sql: Connection, message: PreviewMessage) -> None:
    sql.execute(delete(previews).filter_by(**asdict(message)))


remove = writes(_remove)


def hand_over(sql: Connection, chat: Chat, message_id: str) -> str | None:
    """Give a preview to a post, and return its id. None if it has been abandoned meanwhile."""
    row = asdict(PreviewMessage.of(chat, message_id))
    sql.execute(delete(previews).filter_by(**row).where(previews.c.inbox_id != _ABANDONED))
    is_abandoned = sql.execute(select(previews).filter_by(**row)).first()
    return None if is_abandoned else message_id


@writes
def abandon_for(sql: Connection, asked: Incoming) -> list[PreviewMessage]:
    """Abandon and return the previews that earlier attempts at answering a message have left."""
    return _abandon(sql, previews.c.inbox_id == _inbox_id(sql, asked))


@writes
def abandon_ended(sql: Connection, platforms: Collection[str]) -> list[PreviewMessage]:
    """Abandon and return the previews whose turns have ended."""
    is_open = exists().where(inbox.c.id == previews.c.inbox_id, inbox.c.done == 0)
    return _abandon(sql, previews.c.platform.in_(platforms) & ~is_open)


def _abandon(sql: Connection, which: ColumnElement[bool]) -> list[PreviewMessage]:
    abandon = update(previews).where(which).values(inbox_id=_ABANDONED)
    place = (previews.c.platform, previews.c.chat_id, previews.c.message_id)
    return [PreviewMessage(*row) for row in sql.execute(abandon.returning(*place))]


def _inbox_id(sql: Connection, asked: Incoming) -> int | None:
    query = select(inbox.c.id).filter_by(platform=asked.chat.platform, key=asked.key)
    found: int | None = sql.scalar(query)
    return found


@writes
def change_wait(sql: Connection, audience: str, change: Callable[[float], float]) -> float:
    """Change the seconds until a group's next preview, and return what they were.

    This is how a cluster's processes share a group's pace, so it needs PostgreSQL. The time is the
    server's, on which they all agree.
    """
    name = f"preview-pace:{audience}"
    sql.execute(select(func.pg_advisory_xact_lock(func.hashtext(name))))
    now: float = sql.execute(select(func.date_part("epoch", func.clock_timestamp()))).scalar_one()
    wait = max(float(cursors.get(sql, name) or 0) - now, 0)
    cursors.put(sql, name, str(now + change(wait)))
    return wait
