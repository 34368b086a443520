"""Items that a queue has given up on. They stay until they are retried or dropped."""

import time
from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import Connection, insert

from agent.messages import Json
from gateway.envelopes import Chat, Post, RawUpdate
from gateway.runtime.retries import GaveUp
from gateway.store import chats, inbox
from gateway.store.db.database import writes
from gateway.store.db.schema import set_aside

Queue = Literal["updates", "inbox", "outbox", "facts", "reminders", "jobs"]


@dataclass(frozen=True)
class Item:
    """What a queue has given up on, and whom it concerns."""

    queue: Queue
    chat: Chat  # Its id is empty if that is unknown.
    payload: Json  # What its queue needs to try it again.
    identity: str = ""  # Whose words it holds, if one person's.
    data: bytes | None = None  # A file's.


def add(sql: Connection, item: Item, cause: GaveUp) -> None:
    """Set an item aside. Its queue lets go of it in the same transaction."""
    chat = item.chat
    row = {
        "queue": item.queue,
        "conversation_id": chats.conversation_id(sql, chat) if chat.id else None,
        "platform": chat.platform,
        "chat_id": chat.id,
        "identity": item.identity,
        "item": item.payload,
        "data": item.data,
        "reason": str(cause),
        "attempts": cause.attempts,
        "at": time.time(),
    }
    sql.execute(insert(set_aside), row)


@writes
def add_update(sql: Connection, update: RawUpdate, cause: GaveUp) -> None:
    origin = update.origin
    if origin is None:
        add(sql, Item("updates", Chat(update.platform, ""), update.data), cause)
        return
    notices = [Post("I could not read that message.")] if origin.addressed else []
    receipt = replace(origin, key=f"unread:{origin.key}")  # Its own key stays free for a retry.
    if inbox.add(sql, receipt, notices, done=True):
        add(sql, Item("updates", origin.chat, update.data, origin.identity), cause)
