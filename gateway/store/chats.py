"""Which conversation a chat belongs to, and what happens when that changes."""

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from gateway.envelopes import Chat
from gateway.store import cursors, handover, sessions
from gateway.store.db import schema
from gateway.store.db.database import reads, writes
from gateway.store.db.rules import Readdress, Reassign, find_rules
from gateway.store.db.schema import chats, conversations, metadata, standing

_CREATE = insert(conversations).returning(conversations.c.id)
_ADD = insert(chats)
_FIND_CONVERSATION = (
    select(chats.c.conversation_id)
    .filter_by(platform=bindparam("platform"), chat_id=bindparam("id"))
    .with_for_update(read=True)
)  # So that a link waits for what is being stored, and then moves it.
_HEIR = "heir:"  # With an absorbed conversation's id, a cursor: the id of the one that has it now.


def former_id_cursor(platform: str, group_id: str) -> str:
    """The name of the cursor that holds a group's id from before it moved."""
    return f"moved:{platform}:{group_id}"


def conversation_id(sql: Connection, chat: Chat) -> int:
    """The id of a chat's conversation, which is created if the chat is new."""
    found: int | None = sql.scalar(_FIND_CONVERSATION, vars(chat))
    if found:
        return found
    created: int = sql.execute(_CREATE, {"audience": chat.audience}).scalar_one()
    sql.execute(_ADD, {"platform": chat.platform, "chat_id": chat.id, "conversation_id": created})
    return created


conversation_of = writes(conversation_id)


def chat_of(sql: Connection, conversation_id: int | None, platform: str = "") -> Chat:
    """One of a conversation's chats, or a blank one if it has none.

    The best is on `platform`, and the next best on one from which a message waits.
    """
    waiting = select(schema.inbox.c.platform).filter_by(conversation_id=conversation_id, done=0)
    own = select(chats.c.platform, chats.c.chat_id).filter_by(conversation_id=conversation_id)
    best_first = own.order_by(chats.c.platform != platform, chats.c.platform.not_in(waiting))
    row = sql.execute(best_first).first()
    return Chat(*row) if row else Chat("", "")


def audience_of(sql: Connection, conversation_id: int) -> str:
    """The audience whose facts a conversation shares."""
    return str(sql.scalar(select(conversations.c.audience).filter_by(id=conversation_id)))


@reads
def addresses(sql: Connection) -> dict[int, str]:
    """For each conversation, one of its chats, as `platform:id`."""
    return {
        row.conversation_id: f"{row.platform}:{row.chat_id}" for row in sql.execute(select(chats))
    }


@writes
def move(sql: Connection, old: Chat, new: Chat) -> None:
    """Follow a group to its new id, with its history, memory, permission and unsent replies.

    Each table in schema.py declares what becomes of its rows.
    """
    cursors.put(sql, former_id_cursor(new.platform, new.id), old.id)
    for table, _ in find_rules(metadata, "move", Readdress):
        at_old_id = update(table).filter_by(platform=old.platform, chat_id=old.id)
        sql.execute(at_old_id.values(chat_id=new.id))
    if kept := sql.scalar(_FIND_CONVERSATION, vars(old)):
        absorb(sql, kept, conversation_id(sql, new))
        _change_audience(sql, old.audience, new.audience)


def absorb(sql: Connection, kept: int, other: int) -> None:
    """Link two conversations: `kept` takes over the chats and history of `other`.

    The session of `other` ends. Each table in schema.py declares what becomes of its rows.
    """
    if kept == other:
        return
    handover.begin(sql, kept, other)
    sessions.supersede(sql, other)
    running = update(schema.sessions).filter_by(conversation_id=other, end_reason=None)
    sql.execute(running.values(end_reason="link", ended_at=schema.sessions.c.started_at))
    for table, rule in find_rules(metadata, "link", Reassign):
        if not rule.gradually:
            sql.execute(update(table).filter_by(conversation_id=other).values(conversation_id=kept))
    waiting = update(schema.inbox).filter_by(done=0, conversation_id=other)
    sql.execute(waiting.values(conversation_id=kept))
    _merge_standing(sql, kept, other)
    sql.execute(update(conversations).filter_by(id=other).values(session_id=None))
    for each in [other, *_absorbed_by(sql, other)]:
        cursors.put(sql, f"{_HEIR}{each}", str(kept))


def _merge_standing(sql: Connection, kept: int, other: int) -> None:
    """Give `kept` the pins and facts of `other`, whose other choices are dropped."""
    pins = update(standing).filter_by(kind="pin", scope=str(other))
    sql.execute(pins.values(scope=str(kept)))
    sql.execute(delete(standing).filter_by(scope=str(other)))
    _change_audience(sql, audience_of(sql, other), audience_of(sql, kept))


def _change_audience(sql: Connection, old: str, new: str) -> None:
    sql.execute(update(conversations).filter_by(audience=old).values(audience=new))
    sql.execute(update(standing).filter_by(scope=old).values(scope=new))


def _absorbed_by(sql: Connection, kept: int) -> list[int]:
    """The conversations that this one has absorbed."""
    names = select(schema.cursors.c.name).filter_by(value=str(kept))
    found = sql.scalars(names.where(schema.cursors.c.name.startswith(_HEIR)))
    return [int(name.removeprefix(_HEIR)) for name in found]


absorbed_by = reads(_absorbed_by)


@reads
def heir_of(sql: Connection, other: int) -> int | None:
    """The conversation that has absorbed this one, if any has."""
    kept = cursors.get(sql, f"{_HEIR}{other}")
    return int(kept) if kept else None
