"""Items that a queue has given up on. They stay until they are retried or dropped."""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, Select, delete, insert, select, update

from agent.messages import Json
from gateway.envelopes import Chat
from gateway.runtime.retries import GaveUp
from gateway.runtime.streaks import STREAKS
from gateway.store import chats
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import set_aside

log = logging.getLogger(__name__)

Queue = Literal["updates", "inbox", "outbox", "facts", "reminders", "jobs"]

MAX_FOR_A_CHAT = 200  # In each queue. Beyond that, the oldest go.


@dataclass(frozen=True)
class Item:
    """What a queue has given up on, and whom it concerns."""

    queue: Queue
    chat: Chat  # Its id is empty if that is unknown.
    payload: Json  # What its queue needs to try it again.
    identity: str = ""  # Whose words it holds, if one person's.
    data: bytes | None = None  # A file's.


@dataclass(frozen=True)
class Entry:
    """A line of the list of what is set aside. It holds none of the item's text."""

    id: int
    queue: Queue
    platform: str
    chat_id: str
    reason: str
    attempts: int
    at: float
    retry: int  # 1 while it waits for a retry.


_ENTRIES: Select[*tuple[Any, ...]] = select(*set_aside.c[tuple(Entry.__dataclass_fields__)])


def add(sql: Connection, item: Item, cause: GaveUp) -> None:
    """Set an item aside. Its queue lets go of it in the same transaction."""
    chat = item.chat
    place = {"queue": item.queue, "platform": chat.platform, "chat_id": chat.id}
    row = {
        "conversation_id": chats.conversation_id(sql, chat) if chat.id else None,
        "identity": item.identity,
        "item": item.payload,
        "data": item.data,
        "reason": str(cause),
        "attempts": cause.attempts,
        "at": time.time(),
    }
    added = sql.scalar(insert(set_aside).returning(set_aside.c.id), place | row)
    log.error("Set aside as %s, from the %s of %s: %s.", added, item.queue, chat, cause)
    STREAKS.note_set_aside(item.queue, chat, item.identity)
    newest_first = select(set_aside.c.id).filter_by(**place).order_by(set_aside.c.id.desc())
    sql.execute(delete(set_aside).where(set_aside.c.id.in_(newest_first.offset(MAX_FOR_A_CHAT))))


@reads
def entries(sql: Connection) -> list[Entry]:
    return [Entry(*row) for row in sql.execute(_ENTRIES.order_by(set_aside.c.id))]


@reads
def to_retry(sql: Connection, platforms: Collection[str]) -> list[int]:
    """The ids of the items that are to be retried, and are on these platforms or on none."""
    ours = (
        select(set_aside.c.id).filter_by(retry=1).where(set_aside.c.platform.in_([*platforms, ""]))
    )
    return list(sql.scalars(ours.order_by(set_aside.c.id)))


def find(sql: Connection, item_id: int) -> Item | None:
    row = sql.execute(select(set_aside).filter_by(id=item_id)).first()
    if row is None:
        return None
    return Item(row.queue, Chat(row.platform, row.chat_id), row.item, row.identity, row.data)


load = reads(find)


@writes
def ask_for_retry(sql: Connection, ids: Collection[int]) -> None:
    for each in ids:
        sql.execute(update(set_aside).filter_by(id=each).values(retry=1))


@writes
def note_failed_retry(sql: Connection, item_id: int, reason: str) -> None:
    again = {"retry": 0, "reason": reason, "attempts": set_aside.c.attempts + 1, "at": time.time()}
    sql.execute(update(set_aside).filter_by(id=item_id).values(again))


def remove(sql: Connection, ids: Collection[int]) -> None:
    for each in ids:
        sql.execute(delete(set_aside).filter_by(id=each))


drop = writes(remove)
