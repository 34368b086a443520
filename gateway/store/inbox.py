"""The inbox: what has been accepted and is not yet answered."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace

from sqlalchemy import Connection, bindparam, case, exists, insert, select, update

from gateway.config.schema import Settings
from gateway.envelopes import CONSOLE, InboxItem, Incoming, Post
from gateway.store import chats, outbox, standing
from gateway.store.db import schema
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import conversations, inbox, sessions
from gateway.store.payloads import as_text, read_message
from gateway.store.standing import ChatChoices

_MAX_BACKLOG = 500

_SEEN = select(inbox.c.id).filter_by(platform=bindparam("platform"), key=bindparam("key"))
_ADD = insert(inbox).returning(inbox.c.id)
_OPEN = update(inbox).filter_by(id=bindparam("item"), done=0)
_CLOSE = _OPEN.values(done=1, message=None)
_COUNT_ATTEMPT = _OPEN.values(attempts=inbox.c.attempts + 1).returning(inbox.c.stored)
_AT_LEAST_ONE = case((inbox.c.attempts == 0, 1), else_=inbox.c.attempts)
_MARK_STORED = _OPEN.filter_by(stored=0).values(stored=1, attempts=_AT_LEAST_ONE)
_IS_OPEN = select(inbox.c.id).filter_by(id=bindparam("item"), done=0)
_IS_SHARED = (
    exists()
    .where(schema.chats.c.conversation_id == inbox.c.conversation_id)
    .where((schema.chats.c.platform == CONSOLE) != (inbox.c.platform == CONSOLE))
)
_WAITING = (
    select(inbox.c.id, as_text(inbox.c.message), inbox.c.attempts, inbox.c.stored)
    .add_columns(inbox.c.queued_at)
    .add_columns(sessions.c.writer, sessions.c.lineage_id, _IS_SHARED.label("shared"))
    .select_from(
        inbox.join(conversations).outerjoin(sessions, sessions.c.id == conversations.c.session_id)
    )
    .where(inbox.c.done == 0, inbox.c.conversation_id == bindparam("conversation"))
    .where(inbox.c.platform.in_(bindparam("platforms", expanding=True)))
    .where(inbox.c.id > bindparam("after"))
    .order_by(inbox.c.id)
    .limit(bindparam("limit"))
)


@dataclass(frozen=True)
class Backlog:
    """One conversation's waiting messages, oldest first, and what it takes to start on them."""

    items: list[InboxItem]
    writer: str | None = None  # Who has claimed the conversation's session.
    lineage_id: str = ""
    shared: bool = False  # The terminal, which is another process, has turns in it too.
    choices: ChatChoices | None = None  # Set if they have been read along with it.
    unreadable: list[int] = field(default_factory=list)  # The ids of rows that are no message.
    since: float = 0  # When the oldest was queued.

    @property
    def is_complete(self) -> bool:
        return len(self.items) + len(self.unreadable) < _MAX_BACKLOG


def add(
    sql: Connection, message: Incoming, notices: Sequence[Post] = (), done: bool = False
) -> InboxItem | None:
    """Store a message, and queue the notices about it. None if it has been delivered before.

    With `done` it needs no turn, and only its key is kept.
    """
    key = {"platform": message.chat.platform, "key": message.key}
    if sql.scalar(_SEEN, key):
        return None
    conversation_id = chats.conversation_id(sql, message.chat)
    state = {"done": 1, "message": None} if done else {"done": 0, "message": asdict(message)}
    item_id = sql.execute(_ADD, {**key, **state, "conversation_id": conversation_id}).scalar_one()
    outbox.add(sql, message.chat, notices)
    return InboxItem(item_id, conversation_id, message)


def add_all(sql: Connection, messages: Sequence[Incoming]) -> list[InboxItem]:
    """Store messages, and return those that have not been delivered before."""
    return [item for message in messages if (item := add(sql, message))]


accept = writes(add)
accept_all = writes(add_all)


@writes
def accept_and_peek(
    sql: Connection,
    message: Incoming,
    notices: Sequence[Post],
    platforms: Collection[str],
    settings: Settings,
) -> tuple[InboxItem | None, Backlog | None]:
    """`accept`, and if no other message is waiting, the backlog with the chat's choices.

    That is all that an ordinary turn has to read, and it costs far less in this transaction.
    """
    item = add(sql, message, notices)
    if item is None:
        return None, None
    backlog = _backlog(sql, item.conversation_id, platforms, limit=2)
    if len(backlog.items) > 1 or backlog.unreadable:
        return item, None
    choices = standing.choices(sql, item.conversation_id, backlog.lineage_id, settings)
    return item, replace(backlog, choices=choices)


def _backlog(
    sql: Connection,
    conversation_id: int,
    platforms: Collection[str],
    after: int = 0,
    limit: int = _MAX_BACKLOG,
) -> Backlog:
    wanted = {"conversation": conversation_id, "platforms": list(platforms)}
    found = sql.execute(_WAITING, wanted | {"after": after, "limit": limit}).all()
    if not found:
        return Backlog([])
    shared = any(row.shared for row in found)
    since = found[0].queued_at or 0
    backlog = Backlog([], found[0].writer, found[0].lineage_id or "", shared, since=since)
    for row in found:
        if message := read_message(row.message):
            item = InboxItem(row.id, conversation_id, message, row.attempts, bool(row.stored))
            backlog.items.append(item)
        else:
            backlog.unreadable.append(row.id)
    return backlog


waiting = reads(_backlog)


@reads
def waiting_conversations(sql: Connection, platforms: Collection[str]) -> list[int]:
    query = select(inbox.c.conversation_id).filter_by(done=0).where(inbox.c.platform.in_(platforms))
    return list(sql.scalars(query.distinct()))


@writes
def merge(sql: Connection, parts: Sequence[InboxItem], whole: Incoming) -> InboxItem:
    """Make a message's parts one item: the first becomes the whole, and the others close."""
    first, *others = parts
    sql.execute(_OPEN.values(message=asdict(whole)), {"item": first.id})
    sql.execute(_CLOSE, [{"item": each.id} for each in others])
    return replace(first, message=whole)


@writes
def count_attempt(sql: Connection, item: InboxItem) -> InboxItem | None:
    """Count an attempt, and return the item as it now is. None if it has been answered."""
    stored = sql.scalar(_COUNT_ATTEMPT, {"item": item.id})
    return None if stored is None else replace(item, stored=bool(stored))


@writes
def count_attempts(sql: Connection, items: Sequence[InboxItem]) -> None:
    for item in items:
        sql.scalar(_COUNT_ATTEMPT, {"item": item.id})


def begin(sql: Connection, item: InboxItem) -> tuple[bool, bool]:
    """Return whether the item is open, and whether it has yet to be stored.

    The first attempt at a message that has just arrived is counted here, which saves it a write.
    """
    if sql.execute(_MARK_STORED, {"item": item.id}).rowcount:
        return True, True
    return is_open(sql, item.id), False


def is_open(sql: Connection, item_id: int) -> bool:
    return bool(sql.scalar(_IS_OPEN, {"item": item_id}))


def close_row(sql: Connection, item_id: int) -> bool:
    """Empty a row, and say whether it was open."""
    return bool(sql.execute(_CLOSE, {"item": item_id}).rowcount)


def close_item(sql: Connection, item: InboxItem, reply: Sequence[Post] = ()) -> bool:
    """Mark a message as answered, and queue the reply. Only the first call has any effect."""
    if not close_row(sql, item.id):
        return False
    first = [replace(post, reply_to=item.message.reply_to) for post in reply[:1]]
    outbox.add(sql, item.message.chat, [*first, *reply[1:]])
    return True


finish = writes(close_item)
