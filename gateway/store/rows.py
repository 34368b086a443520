"""Messages as rows. A row's content is written once and never changed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, Row, Select, bindparam, func, insert, select, update

from agent.messages import Message, replace_surrogates, text_of, without
from gateway.store.db.schema import messages, sessions

T = TypeVar("T")

_MESSAGE_ID = func.coalesce(messages.c.original_id, messages.c.id)
IS_REFUSED = messages.c.extra["refused"].as_boolean().is_not(None)
_ADD = insert(messages).returning(messages.c.id)
_CHANGE = update(messages).where(messages.c.id == bindparam("row"))
_BATCH_SIZE = 250  # Rows that are fetched at a time. A read yields to the event loop between them.


def to_message(row: Row[Any]) -> Message:
    """The message that a row holds. A copy or a stand-in has the id of its original."""
    message = {"role": row.role, "content": row.content, **row.extra}
    if row.origin:
        message["origin"] = row.origin
    return cast(Message, message | {"id": row.original_id or row.id})


def add(
    sql: Connection, session_id: str, message: Message, now: float, position: int | None = None
) -> Message:
    """Insert a message, and return it with its id.

    One that has an id already is a copy or a stand-in, and keeps that id.
    """
    content = message.get("content")
    in_columns = ["id", "role", "origin"]
    if not isinstance(content, list):  # Of a list of parts, the column holds only the text.
        in_columns.append("content")
    row = {
        "session_id": session_id,
        "role": message["role"],
        "content": None if content is None else replace_surrogates(text_of(message)),
        "origin": message.get("origin"),
        "position": position,
        "original_id": message.get("id"),
        "created_at": message.get("at", now),
        "extra": without(message, *in_columns),
    }
    row_id = sql.execute(_ADD, row).scalar_one()
    return {**message, "id": message.get("id", row_id)}


def archive(sql: Connection, row_id: int) -> None:
    """Take a row out of the view. It stays stored and searchable."""
    sql.execute(update(messages).filter_by(id=row_id).values(active=0, compacted=1))


def annotate(sql: Connection, session_id: str, message_id: int, recalled: str) -> None:
    """Store recalled quotations with a message of the view."""
    row = sql.execute(_select_view(session_id).where(_MESSAGE_ID.in_([message_id]))).one()
    extra = {**row.extra, "recalled": recalled}
    sql.execute(update(messages).filter_by(id=row.id).values(extra=extra))


def mark_refused(sql: Connection, message_ids: Collection[int]) -> None:
    """Flag the originals of messages that a content filter has refused."""
    for row in list(_fetch(sql, list(message_ids))):
        sql.execute(_CHANGE, {"row": row.id, "extra": {**row.extra, "refused": True}})


def _select_view(session_id: str) -> Select[Any]:
    query = select(messages).filter_by(session_id=session_id, active=1)
    return query.order_by(messages.c.position.nulls_last(), messages.c.id)


def view(sql: Connection, session_id: str) -> list[Message]:
    """A session's view: its active messages, in the order in which the model sees them."""
    return [to_message(row) for row in sql.execute(_select_view(session_id))]


def view_rows(sql: Connection, session_id: str) -> list[int]:
    """The ids of the view's rows. Those of copies and stand-ins differ from their messages'."""
    return list(sql.scalars(_select_view(session_id).with_only_columns(messages.c.id)))


def load(sql: Connection, row_ids: Sequence[int]) -> list[Message]:
    """The messages in these rows, in that order."""
    found = {row.id: to_message(row) for row in _fetch(sql, row_ids)}
    return [found[row_id] for row_id in row_ids]


def decode_in_batches(
    sql: Connection, query: Select[Any], decode: Callable[[Row[Any]], T]
) -> list[T]:
    """Run a query that may give a whole conversation, and decode its rows.

    Decoding them all at one go would stall the event loop.
    """
    with sql.execute(query.execution_options(yield_per=_BATCH_SIZE)) as result:
        return [decode(row) for batch in result.partitions() for row in batch]


def _fetch(sql: Connection, row_ids: Sequence[int]) -> Iterator[Row[Any]]:
    for start in range(0, len(row_ids), _BATCH_SIZE):
        batch = row_ids[start : start + _BATCH_SIZE]
        yield from sql.execute(select(messages).where(messages.c.id.in_(batch)))


def replace_view(
    sql: Connection,
    session_id: str,
    new: Sequence[Message],
    now: float,
    revivable: Sequence[int] = (),
) -> list[Message]:
    """Make `new` the session's view, and return it with ids.

    A message keeps its row if the old view, or one of the archived rows in `revivable`, has it
    unchanged. Any other gets a new row. The rows that are left over are archived.
    """
    # For each message's id, its versions by the id of their row.
    unused: defaultdict[int | None, dict[int, Message]] = defaultdict(dict)
    for row in [*sql.execute(_select_view(session_id)), *_fetch(sql, revivable)]:
        if row.session_id == session_id:
            unused[row.original_id or row.id][row.id] = to_message(row)

    stored = []
    kept = []
    for position, message in enumerate(new):
        versions = unused[message.get("id")]
        row_id = next((each for each in versions if versions[each] == message), None)
        if row_id:
            kept.append({"row": row_id, "position": position, "active": 1, "compacted": 0})
            stored.append(versions.pop(row_id))
        else:
            stored.append(add(sql, session_id, message, now, position))

    archived = [{"row": each, "active": 0, "compacted": 1} for each in chain(*unused.values())]
    if kept:
        sql.execute(_CHANGE, kept)
    if archived:
        sql.execute(_CHANGE, archived)
    return stored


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
