"""Messages as rows. A row's content is written once and never changed."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Literal, TypeVar, cast

from sqlalchemy import Connection, Row, Select, bindparam, func, insert, select, update

from agent.messages import Message, replace_surrogates, text_of, without
from gateway.store.db.schema import messages, sessions

T = TypeVar("T")

_MESSAGE_ID = func.coalesce(messages.c.original_id, messages.c.id)
IS_REFUSED = messages.c.extra["refused"].as_boolean().is_not(None)
IS_UNDONE = messages.c.extra["undone"].as_boolean().is_not(None)
IS_HIDDEN = IS_REFUSED | IS_UNDONE  # From every model.
IS_NOT_BEING_ERASED = sessions.c.conversation_id > 0  # See `Erasure.tombstone`.
_ADD = insert(messages).returning(messages.c.id)
_CHANGE = update(messages).where(messages.c.id == bindparam("row"))
BATCH_SIZE = 250  # Rows that are read or written at a time. Other work goes on between batches.


def to_message(row: Row[Any]) -> Message:
    """The message that a row holds. A copy or a stand-in has the id of its original."""
    message = {"role": row.role, "content": row.content, **row.extra}
    if row.origin:
        message["origin"] = row.origin
    return cast(Message, message | {"id": row.original_id or row.id})


def add(sql: Connection, session_id: str, message: Message, now: float) -> Message:
    """Append a message to a session's view, and return it with its id.

    One that has an id already is a copy or a stand-in, and keeps that id.
    """
    row_id = insert_row(sql, session_id, message, now)
    return {**message, "id": message.get("id", row_id)}


def insert_row(
    sql: Connection, session_id: str, message: Message, now: float, **columns: int
) -> int:
    """Insert a message, and return the id of its row."""
    content = message.get("content")
    in_columns = ["id", "role", "origin"]
    if not isinstance(content, list):  # Of a list of parts, the column holds only the text.
        in_columns.append("content")
    row = {
        "session_id": session_id,
        "role": message["role"],
        "content": None if content is None else replace_surrogates(text_of(message)),
        "origin": message.get("origin"),
        "original_id": message.get("id"),
        "created_at": message.get("at", now),
        "extra": without(message, *in_columns),
    }
    row_id: int = sql.execute(_ADD, row | columns).scalar_one()
    return row_id


def last_id(sql: Connection) -> int:
    """The id of the newest row in any conversation, or 0."""
    return sql.scalar(select(func.max(messages.c.id))) or 0


def archive(sql: Connection, row_id: int) -> None:
    """Take a row out of the view. It stays stored and searchable."""
    sql.execute(update(messages).filter_by(id=row_id).values(active=0, compacted=1))


def annotate(sql: Connection, session_id: str, message_id: int, recalled: str) -> None:
    """Store recalled quotations with a message of the view."""
    view = select(messages).filter_by(session_id=session_id, active=1)
    row = sql.execute(view.where(_MESSAGE_ID.in_([message_id]))).one()
    extra = {**row.extra, "recalled": recalled}
    sql.execute(update(messages).filter_by(id=row.id).values(extra=extra))


def hide(sql: Connection, message_ids: Collection[int], why: Literal["refused", "undone"]) -> None:
    """Flag originals that no model is to be shown again."""
    found = fetch(sql, list(message_ids))
    if flagged := [{"row": row.id, "extra": {**row.extra, why: True}} for row in found]:
        sql.execute(_CHANGE, flagged)


def load(sql: Connection, row_ids: Sequence[int]) -> list[Message]:
    """The messages in these rows, in that order."""
    found = {row.id: to_message(row) for row in fetch(sql, row_ids)}
    return [found[row_id] for row_id in row_ids]


def decode_in_batches(
    sql: Connection, query: Select[Any], decode: Callable[[Row[Any]], T]
) -> list[T]:
    """Run a query that may give a whole conversation, and decode its rows.

    Decoding them all at one go would stall the event loop.
    """
    with sql.execute(query.execution_options(yield_per=BATCH_SIZE)) as result:
        return [decode(row) for batch in result.partitions() for row in batch]


def fetch(sql: Connection, row_ids: Sequence[int]) -> Iterator[Row[Any]]:
    for start in range(0, len(row_ids), BATCH_SIZE):
        batch = row_ids[start : start + BATCH_SIZE]
        yield from sql.execute(select(messages).where(messages.c.id.in_(batch)))


def originals(**session_columns: Any) -> Select[Any]:
    """A query for what was said in these sessions: no copies, summaries or system prompts."""
    return (
        select(messages)
        .where(messages.c.original_id.is_(None), messages.c.role != "system")
        .where(messages.c.origin.is_distinct_from("summary"))
        .join(sessions)
        .filter_by(**session_columns)
        .order_by(messages.c.id)
    )
