"""Messages as rows. A row's content is written once and never changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, cast

from sqlalchemy import Connection, Row, Select, bindparam, func, insert, select, update

from agent.messages import Message, replace_surrogates, text_of, without
from gateway.store.db.schema import messages, sessions

_MESSAGE_ID = func.coalesce(messages.c.original_id, messages.c.id)
_ADD = insert(messages).returning(messages.c.id)
_MOST_PARAMETERS = 10_000


def to_message(row: Row[Any]) -> Message:
    message = {"role": row.role, "content": row.content, **row.extra}
    if row.origin:
        message["origin"] = row.origin
    return cast(Message, message | {"id": row.original_id or row.id})


def add(
    sql: Connection, session_id: str, message: Message, now: float, position: int | None = None
) -> Message:
    """Insert a message. One that has an id already is a copy or a stand-in, and keeps that id."""
    content = message.get("content")
    columns = ["id", "role", "origin", *([] if isinstance(content, list) else ["content"])]
    row = {
        "session_id": session_id,
        "role": message["role"],
        "content": None if content is None else replace_surrogates(text_of(message)),
        "origin": message.get("origin"),
        "position": position,
        "original_id": message.get("id"),
        "created_at": message.get("at", now),
        "extra": without(message, *columns),
    }
    row_id = sql.execute(_ADD, row).scalar_one()
    return {**message, "id": message.get("id", row_id)}


def archive(sql: Connection, row_id: int) -> None:
    sql.execute(update(messages).filter_by(id=row_id).values(active=0, compacted=1))


def annotate(sql: Connection, session_id: str, message_id: int, recalled: str) -> None:
    row = sql.execute(_view(session_id).where(_MESSAGE_ID.in_([message_id]))).one()
    extra = {**row.extra, "recalled": recalled}
    sql.execute(update(messages).filter_by(id=row.id).values(extra=extra))


def _view(session_id: str) -> Select[Any]:
    query = select(messages).filter_by(session_id=session_id, active=1)
    return query.order_by(messages.c.position.nulls_last(), messages.c.id)


def view(sql: Connection, session_id: str) -> list[Message]:
    return [to_message(row) for row in sql.execute(_view(session_id))]


def view_rows(sql: Connection, session_id: str) -> list[int]:
    return list(sql.scalars(_view(session_id).with_only_columns(messages.c.id)))


def load(sql: Connection, row_ids: Sequence[int]) -> list[Message]:
    found = {row.id: to_message(row) for row in _rows(sql, row_ids)}
    return [found[each] for each in row_ids]


def _rows(sql: Connection, row_ids: Sequence[int]) -> Iterator[Row[Any]]:
    for start in range(0, len(row_ids), _MOST_PARAMETERS):
        some = row_ids[start : start + _MOST_PARAMETERS]
        yield from sql.execute(select(messages).where(messages.c.id.in_(some)))


def replace_view(
    sql: Connection,
    session_id: str,
    new: Sequence[Message],
    now: float,
    revivable: Sequence[int] = (),
) -> list[Message]:
    """Keep the rows that `new` has unchanged, archive the others, and add what is new."""
    usable: defaultdict[int | None, dict[int, Message]] = defaultdict(dict)
    for row in [*sql.execute(_view(session_id)), *_rows(sql, revivable)]:
        if row.session_id == session_id:
            usable[row.original_id or row.id][row.id] = to_message(row)
    stored, kept = [], []
    for position, message in enumerate(new):
        versions = usable[message.get("id")]
        if row_id := next((each for each in versions if versions[each] == message), None):
            kept.append({"row": row_id, "position": position, "active": 1, "compacted": 0})
            stored.append(versions.pop(row_id))
        else:
            stored.append(add(sql, session_id, message, now, position))

    archived = [{"row": each, "active": 0, "compacted": 1} for each in chain(*usable.values())]
    for changes in filter(None, [kept, archived]):
        sql.execute(update(messages).where(messages.c.id == bindparam("row")), changes)
    return stored


def originals(**session: Any) -> Select[Any]:
    """What was really said in the sessions that match: no copies, summaries or system prompts."""
    return (
        select(messages)
        .where(messages.c.original_id.is_(None), messages.c.role != "system")
        .where(messages.c.origin.is_distinct_from("summary"))
        .join(sessions)
        .filter_by(**session)
        .order_by(messages.c.id)
    )
