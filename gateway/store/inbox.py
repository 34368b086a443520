"""The inbox: what has been accepted and is not yet answered."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, exists, func, insert, select, update

from gateway.envelopes import InboxItem, Incoming, Post
from gateway.store import chats, outbox
from gateway.store.db import schema
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import chats as chats_table
from gateway.store.db.schema import conversations, inbox, sessions

_MOST_AT_ONCE = 500

to_incoming = TypeAdapter(Incoming).validate_python

_SEEN = select(inbox.c.id).filter_by(platform=bindparam("platform"), key=bindparam("key"))
_ADD = insert(inbox).returning(inbox.c.id)
_OPEN = update(inbox).filter_by(id=bindparam("item"), done=0)
_CLOSE = _OPEN.values(done=1, message=None)
_COUNT = _OPEN.values(attempts=inbox.c.attempts + 1).returning(inbox.c.attempts, inbox.c.stored)
_STORE = _COUNT.filter_by(stored=0).values(stored=1)
_WAITING = (
    select(inbox, sessions.c.writer)
    .add_columns(
        exists()
        .where(chats_table.c.conversation_id == inbox.c.conversation_id)
        .where((chats_table.c.platform == "console") != (inbox.c.platform == "console"))
        .label("shared")
    )
    .select_from(
        inbox.join(conversations).outerjoin(sessions, sessions.c.id == conversations.c.session_id)
    )
    .where(inbox.c.done == 0, inbox.c.conversation_id == bindparam("conversation"))
    .where(inbox.c.platform.in_(bindparam("platforms", expanding=True)))
    .order_by(inbox.c.id)
    .limit(_MOST_AT_ONCE)
)


@dataclass(frozen=True)
class Backlog:
    items: list[InboxItem]
    writer: str | None = None  # Of the conversation's session.
    shared: bool = False  # With the terminal, which is another process.

    @property
    def is_whole(self) -> bool:
        return len(self.items) < _MOST_AT_ONCE


def add(
    sql: Connection, message: Incoming, told: Sequence[Post] = (), done: bool = False
) -> InboxItem | None:
    """Store a message and what is said about it at once, unless it has been delivered before."""
    identity = {"platform": message.chat.platform, "key": message.key}
    if sql.scalar(_SEEN, identity):
        return None
    conversation_id = chats.conversation_id(sql, message.chat)
    state = {"done": 1, "message": None} if done else {"done": 0, "message": asdict(message)}
    item_id = sql.execute(
        _ADD, {**identity, **state, "conversation_id": conversation_id}
    ).scalar_one()
    outbox.add(sql, message.chat, told)
    item = InboxItem(item_id, conversation_id, message)
    if not done and (listener := sql.info.get("on_message")):
        listener(sql, item)
    return item


@reads
def waiting(sql: Connection, conversation_id: int, platforms: Collection[str]) -> Backlog:
    found = sql.execute(
        _WAITING, {"conversation": conversation_id, "platforms": list(platforms)}
    ).all()
    items = [
        InboxItem(
            row.id,
            conversation_id,
            to_incoming(row.message),
            row.attempts,
            bool(row.stored),
        )
        for row in found
    ]
    return (
        Backlog(items, found[0].writer, any(row.shared for row in found)) if found else Backlog([])
    )


@reads
def waiting_conversations(sql: Connection, platforms: Collection[str]) -> list[int]:
    query = select(inbox.c.conversation_id).filter_by(done=0).where(inbox.c.platform.in_(platforms))
    return list(sql.scalars(query.distinct()))


@reads
def sizes(sql: Connection) -> tuple[int, int]:
    """Of the inbox and of the outbox."""
    count = select(func.count())
    unanswered = sql.scalar(count.select_from(inbox).filter_by(done=0))
    return unanswered or 0, sql.scalar(count.select_from(schema.outbox)) or 0


@writes
def merge(sql: Connection, items: Sequence[InboxItem], whole: Incoming) -> InboxItem:
    """The first of them becomes the whole, and the others are done with."""
    sql.execute(_OPEN.values(message=asdict(whole)), {"item": items[0].id})
    sql.execute(_CLOSE, [{"item": item.id} for item in items[1:]])
    return replace(items[0], message=whole)


@writes
def count_attempt(sql: Connection, item: InboxItem) -> None:
    sql.execute(_COUNT, {"item": item.id}).close()


def begin(sql: Connection, item: InboxItem) -> tuple[int | None, bool]:
    """Which attempt is starting, if any, and whether the message has yet to be stored."""
    if attempt := sql.scalar(_STORE, {"item": item.id}):
        return attempt, True
    return sql.scalar(_COUNT, {"item": item.id}), False


def close_item(sql: Connection, item: InboxItem, reply: Sequence[Post] = ()) -> bool:
    """Mark a message as answered and queue the reply. Only the first call has any effect."""
    if closed := bool(sql.execute(_CLOSE, {"item": item.id}).rowcount):
        posts = [replace(post, reply_to=item.message.reply_to) for post in reply[:1]]
        outbox.add(sql, item.message.chat, [*posts, *reply[1:]])
    return closed


accept = writes(add)
finish = writes(close_item)
