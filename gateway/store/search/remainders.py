"""What is left to index of long messages.

The write that stores a message indexes only its start, as every chat waits for the writer. A cursor
says where the rest begins, so the work goes on after a restart.
"""

from functools import partial

from sqlalchemy import ColumnElement, Connection, delete, select

from agent.messages import full_text
from gateway.store import rows
from gateway.store.db import batches
from gateway.store.db.database import Database
from gateway.store.db.schema import cursors, messages, sessions
from gateway.store.search import index

_PENDING = select(cursors.c.name).where(cursors.c.name.startswith(index.REMAINDER))
_CONVERSATION = (
    select(sessions.c.conversation_id)
    .select_from(messages.join(sessions))
    .where(rows.IS_NOT_BEING_ERASED)
)


async def finish_all(database: Database) -> None:
    for message_id in await database.read(_find_pending):
        await finish(database, message_id)


async def finish_for(database: Database, conversation_id: int) -> None:
    """Make all of one conversation searchable now."""
    for message_id in await database.read(partial(_find_pending_in, conversation_id)):
        await finish(database, message_id)


async def finish(database: Database, message_id: int) -> None:
    """Index the rest of a message. Other writes get their turn between batches."""
    text = await database.read_in_thread(partial(_load_text, message_id))
    await batches.write_until_done(database, partial(_next_batch, message_id, text))


def drop(sql: Connection, wanted: ColumnElement[bool]) -> bool:
    """Index no more of these messages, and say whether any had a remainder.

    Repeat it until none has: on PostgreSQL, a batch that is under way puts its cursor back.
    """
    pending = select(messages.c.id).where(messages.c.id.in_(_find_pending(sql)), wanted)
    names = [f"{index.REMAINDER}{message_id}" for message_id in sql.scalars(pending)]
    sql.execute(delete(cursors).where(cursors.c.name.in_(names)))
    return bool(names)


def _find_pending(sql: Connection) -> list[int]:
    return [int(name.removeprefix(index.REMAINDER)) for name in sql.scalars(_PENDING)]


def _find_pending_in(conversation_id: int, sql: Connection) -> list[int]:
    return [
        message_id
        for message_id in _find_pending(sql)
        if sql.scalar(_CONVERSATION.where(messages.c.id == message_id)) == conversation_id
    ]


def _load_text(message_id: int, sql: Connection) -> str:
    row = sql.execute(select(messages).filter_by(id=message_id)).first()
    return full_text(rows.to_message(row)) if row else ""


def _next_batch(message_id: int, text: str, sql: Connection) -> bool:
    """Index some more, and say whether any is left. Whoever takes the cursor has the batch."""
    take = delete(cursors).filter_by(name=f"{index.REMAINDER}{message_id}")
    start = sql.scalar(take.returning(cursors.c.value))
    conversation_id = sql.scalar(_CONVERSATION.where(messages.c.id == message_id))
    if start is None or conversation_id is None:
        return False
    return index.add_from(sql, conversation_id, message_id, text, int(start))
