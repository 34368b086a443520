"""Putting an item that was set aside back in its queue."""

from dataclasses import asdict, replace
from typing import TypeVar

from sqlalchemy import Connection, insert

from gateway.runtime.retries import Refusal
from gateway.store import chats, inbox, outbox, set_aside, standing
from gateway.store.db.database import writes
from gateway.store.db.schema import reminders
from gateway.store.payloads import UNREADABLE, read_message, read_post
from gateway.store.set_aside import Item

T = TypeVar("T")


@writes
def put_back(sql: Connection, item_id: int) -> None:
    """Move an item to the end of its queue. An update has none: only its adapter can retry it."""
    item = set_aside.find(sql, item_id)
    if item is None:
        return
    match item.queue:
        case "inbox":
            message = _readable(read_message(item.payload["message"]))
            inbox.add(sql, replace(message, chat=item.chat, key=f"retry:{item_id}"))
        case "outbox":
            post = _readable(read_post(item.payload["post"], item.data))
            outbox.add(sql, item.chat, [replace(post, replaces=None)])
        case "reminders":
            _put_back_reminder(sql, item)
        case "facts":
            conversation_id = chats.conversation_id(sql, item.chat)
            earlier = min(item.payload["read_through"], standing.read_through(sql, conversation_id))
            standing.set_read_through(sql, conversation_id, earlier)
        case "jobs":
            from gateway.store import jobs  # It needs the `postgres` extra.

            jobs.requeue(sql, item.payload)
    set_aside.remove(sql, [item_id])


def _put_back_reminder(sql: Connection, item: Item) -> None:
    message = _readable(read_message(item.payload["message"]))
    place = {
        "conversation_id": chats.conversation_id(sql, item.chat),
        "platform": item.chat.platform,
        "chat_id": item.chat.id,
    }
    sql.execute(insert(reminders), item.payload | place | {"message": asdict(message)})


def _readable(value: T | None) -> T:
    if value is None:
        raise Refusal(UNREADABLE)
    return value
