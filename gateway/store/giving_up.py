"""How each queue gives up on an item. One transaction lets go of it, sets it aside and says so.

requeue.py is the way back.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, delete, select

from gateway.envelopes import (
    Chat,
    InboxItem,
    Incoming,
    OutboxItem,
    Post,
    RawUpdate,
    command_name,
    opening,
)
from gateway.runtime.retries import GaveUp
from gateway.store import chats, erasure, inbox, outbox, set_aside, standing, usage
from gateway.store.db import schema
from gateway.store.db.database import writes
from gateway.store.payloads import UNREADABLE, as_text, read_message
from gateway.store.sessions import Session
from gateway.store.set_aside import Item

_CURE = "It is set aside, and the owner can retry it with `threadkeep queue`."


@dataclass(frozen=True)
class FailedPart:
    """A part of a post that its platform will not take."""

    post: Post
    number: int  # The first is 1.
    parts: int

    def __str__(self) -> str:
        if self.post.data is not None:
            return self.post.text
        return f"Part {self.number} of {self.parts} of a reply" if self.parts > 1 else "A reply"


def _notice(what_failed: str, cause: GaveUp) -> Post:
    return Post(f"⚠️ {what_failed}: {cause}. {_CURE}", is_apology=True)


@writes
def on_update(sql: Connection, update: RawUpdate, cause: GaveUp) -> None:
    origin = update.origin
    if origin is None:
        set_aside.add(sql, Item("updates", Chat(update.platform, ""), update.data), cause)
        return
    notices = [_notice("I could not read that message", cause)] if origin.addressed else []
    receipt = replace(origin, key=f"unread:{origin.key}")  # Its own key stays free for a retry.
    if inbox.add(sql, receipt, notices, done=True):
        set_aside.add(sql, Item("updates", origin.chat, update.data, origin.identity), cause)


@writes
def on_message(
    sql: Connection, item: InboxItem, cause: GaveUp, stored_as: int = 0, detail: str = ""
) -> None:
    """Give up on an inbox item. Only its chat is told the `detail`, which may quote it."""
    message = replace(item.message, stored_as=stored_as or item.message.stored_as)
    if erasure.find_begun(sql, item):
        failure = f"⚠️ Erasing stopped: {cause}. I have set it aside. {erasure.UNFINISHED}"
    else:
        failure = _describe_failure(message, cause)
    told = Post(f"{failure}\n{detail}".strip())
    if inbox.close_item(sql, item, [told] if message.addressed else []):
        payload = {"message": json.dumps(asdict(message))}
        set_aside.add(sql, Item("inbox", message.chat, payload, message.identity), cause)


def _describe_failure(message: Incoming, cause: GaveUp) -> str:
    """What was scheduled is quoted whole, as nobody can ask for it again from memory."""
    if message.scheduled:
        which = f"The {message.scheduled} “{message.text}”"
        return _notice(f"{which} is due, but has failed", cause).text
    if command_name(message.text):
        return f"⚠️ Something went wrong with that message: {cause}. I have set it aside. Ask again?"
    which = f"“{opening(message.text)}”" if message.text.strip() else "that message"
    return (
        f"⚠️ Something went wrong with {which}: {cause}. I have set it aside, and go on without it. "
        "Send it again, in other words perhaps, or the owner can retry it with `threadkeep queue`."
    )


@writes
def on_unreadable_messages(sql: Connection, ids: Sequence[int]) -> None:
    table = schema.inbox
    cause = GaveUp(UNREADABLE, 1)
    stored = select(table.c.id, table.c.conversation_id, table.c.platform, as_text(table.c.message))
    for row in sql.execute(stored.where(table.c.id.in_(ids))).all():
        if inbox.close_row(sql, row.id):
            chat = chats.chat_of(sql, row.conversation_id, row.platform)
            set_aside.add(sql, Item("inbox", chat, {"message": row.message}), cause)
            outbox.add(sql, chat, [_notice("A message went unanswered", cause)])


@writes
def on_post(sql: Connection, chat: Chat, item: OutboxItem, cause: GaveUp) -> None:
    """Give up on a post that cannot be read, or cannot be cut into parts."""
    table = schema.outbox
    taken = delete(table).filter_by(id=item.id).returning(as_text(table.c.post), table.c.data)
    row = sql.execute(taken).first()
    if row and not (item.post and item.post.is_apology):
        set_aside.add(sql, Item("outbox", chat, {"post": row.post}, data=row.data), cause)
        outbox.add(sql, chat, [_notice("A reply could not be sent", cause)])


@writes
def on_part(
    sql: Connection, chat: Chat, item: OutboxItem, failed: FailedPart, cause: GaveUp, tell: bool
) -> None:
    """Give up on one part of a post, which is set aside as a post of its own."""
    was_waiting = outbox.advance(sql, item, failed.number, failed.parts)
    if not was_waiting or (item.post and item.post.is_apology):
        return
    payload = {"post": json.dumps(asdict(replace(failed.post, data=None)))}
    set_aside.add(sql, Item("outbox", chat, payload, data=failed.post.data), cause)
    if tell:
        outbox.add(sql, chat, [_notice(f"{failed} could not be sent", cause)])


def on_reminder(sql: Connection, row: Row[Any], cause: GaveUp) -> None:
    """Give up on a reminder's row. The notice quotes its text, so that it is not missed."""
    chat = Chat(row.platform, row.chat_id)
    message = read_message(row.message)
    payload = {name: getattr(row, name) for name in ("message", "cron", "zone", "due_at")}
    sql.execute(delete(schema.reminders).filter_by(id=row.id))
    set_aside.add(sql, Item("reminders", chat, payload, message.identity if message else ""), cause)
    which = f"The reminder “{message.text}”" if message else "A reminder"
    outbox.add(sql, chat, [_notice(f"{which} is due, but has failed", cause)])


@writes
def on_facts(
    sql: Connection, session: Session, last_id: int, charges: list[usage.Charge], cause: GaveUp
) -> None:
    """Skip the reading for facts up to that message. This concerns the owner, not the chat."""
    payload = {"read_through": standing.read_through(sql, session.conversation_id)}
    set_aside.add(sql, Item("facts", chats.chat_of(sql, session.conversation_id), payload), cause)
    standing.set_read_through(sql, session.conversation_id, last_id)
    usage.add(sql, session, charges)
