"""Which conversation a chat belongs to, and what happens when that changes."""

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from gateway.envelopes import Chat
from gateway.store import cursors, rows, sessions
from gateway.store.db import schema as tables
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import chats, conversations, standing
from gateway.store.search import index

_CREATE = insert(conversations).returning(conversations.c.id)
_ADD = insert(chats)
_OWNER = select(chats.c.conversation_id).filter_by(
    platform=bindparam("platform"), chat_id=bindparam("id")
)


def former_id(platform: str, group_id: str) -> str:
    """Names the cursor that holds a group's id from before it moved."""
    return f"moved:{platform}:{group_id}"


def conversation_id(sql: Connection, chat: Chat) -> int:
    found: int | None = sql.scalar(_OWNER, vars(chat))
    if found:
        return found
    created: int = sql.execute(_CREATE, {"audience": chat.audience}).scalar_one()
    sql.execute(_ADD, {"platform": chat.platform, "chat_id": chat.id, "conversation_id": created})
    return created


conversation_of = writes(conversation_id)


@reads
def addresses(sql: Connection) -> dict[int, str]:
    """One of each conversation's chats."""
    return {
        row.conversation_id: f"{row.platform}:{row.chat_id}" for row in sql.execute(select(chats))
    }


@writes
def move(sql: Connection, old: Chat, new: Chat) -> None:
    """History, memory, permission and unsent replies follow a group to its new id."""
    cursors.put(sql, former_id(new.platform, new.id), old.id)
    at_old = {"platform": old.platform, "chat_id": old.id}
    for table in tables.ADDRESSED:
        sql.execute(update(table).filter_by(**at_old).values(chat_id=new.id))
    if kept := sql.scalar(_OWNER, vars(old)):
        absorb(sql, kept, conversation_id(sql, new))
        _change_audience(sql, old.audience, new.audience)


def absorb(sql: Connection, kept: int, other: int) -> None:
    """The other conversation's chats and history become this one's. Its session ends."""
    if kept == other:
        return
    said = [rows.to_message(row) for row in sql.execute(rows.originals(conversation_id=other))]
    index.remove(sql, other)
    for message in said:
        index.add(sql, kept, message)
    sessions.supersede(sql, other)
    running = update(tables.sessions).filter_by(conversation_id=other, end_reason=None)
    sql.execute(running.values(end_reason="link", ended_at=tables.sessions.c.started_at))
    for table in tables.OWNED:
        sql.execute(update(table).filter_by(conversation_id=other).values(conversation_id=kept))
    pins = update(standing).filter_by(kind="pin", scope=str(other))
    sql.execute(pins.values(scope=str(kept)))
    sql.execute(delete(standing).filter_by(scope=str(other)))
    theirs, ours = (
        sql.scalar(select(conversations.c.audience).filter_by(id=i)) for i in (other, kept)
    )
    _change_audience(sql, str(theirs), str(ours))
    sql.execute(update(conversations).filter_by(id=other).values(session_id=None))


def _change_audience(sql: Connection, old: str, new: str) -> None:
    sql.execute(update(conversations).filter_by(audience=old).values(audience=new))
    sql.execute(update(standing).filter_by(scope=old).values(scope=new))
