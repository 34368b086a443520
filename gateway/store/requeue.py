"""Putting an item that was set aside back in its queue."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import TypeVar

from sqlalchemy import Connection, insert

from gateway.envelopes import Incoming, command_name
from gateway.runtime.retries import Refusal
from gateway.store import chats, erasure, inbox, outbox, set_aside, standing
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import reminders
from gateway.store.payloads import UNREADABLE, read_message, read_post
from gateway.store.set_aside import Item

T = TypeVar("T")

_STALE_COMMAND = "it is a command, and its chat has moved on. Its sender can send it again"


@writes
def put_back(sql: Connection, item_id: int) -> None:
    """Move an item to the end of its queue. An update has none: only its adapter can retry it."""
    item = set_aside.find(sql, item_id)
    if item is None:
        return
    match item.queue:
        case "inbox":
            _put_back_message(sql, item, key=f"retry:{item_id}")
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


@reads
def refusals(sql: Connection, ids: Collection[int]) -> dict[int, str]:
    """Which of these items are commands that may not be retried, and why."""
    found = {}
    for item_id in ids:
        item = set_aside.find(sql, item_id)
        if item and item.queue == "inbox":
            message = read_message(item.payload["message"])
            if message and _is_stale_command(sql, replace(message, chat=item.chat)):
                found[item_id] = _STALE_COMMAND
    return found


def request_in(item: Item) -> Incoming | None:
    """The message that a retry would let in. A command is none: only a begun /erase goes on."""
    message = read_message(item.payload["message"]) if item.queue == "inbox" else None
    return message if message and not _command_in(message) else None


def _put_back_message(sql: Connection, item: Item, key: str) -> None:
    message = replace(_readable(read_message(item.payload["message"])), chat=item.chat, key=key)
    if _is_stale_command(sql, message):
        raise Refusal(_STALE_COMMAND)
    queued = inbox.add(sql, message)
    if queued and (abandoned := _erasure_of(sql, message)):
        erasure.resume(sql, abandoned, queued)


def _is_stale_command(sql: Connection, message: Incoming) -> bool:
    """Whether it is a command, which would act on the chat as it is now and not as it was.

    The exception is an /erase that has begun, since its record says what to erase.
    """
    return _command_in(message) is not None and not _erasure_of(sql, message)


def _erasure_of(sql: Connection, message: Incoming) -> erasure.Erasure | None:
    return erasure.find_abandoned(sql, message.chat) if _command_in(message) == "erase" else None


def _command_in(message: Incoming) -> str | None:
    """The command that would run. Overheard talk and a reminder's text run none."""
    runs = message.addressed and message.scheduled != "reminder"
    return command_name(message.text) if runs else None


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
