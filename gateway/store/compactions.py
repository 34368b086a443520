"""The record of compactions: the view before and after each, for undoing and for reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from agent.events import Compacted
from agent.messages import Message
from gateway.store import rows
from gateway.store.db.database import reads
from gateway.store.db.schema import compactions


@dataclass(frozen=True)
class Compaction:
    """The stored record of one compaction."""

    id: int
    at: float
    tokens_before: int
    tokens_after: int
    rows_before: list[int]  # The view, as ids of rows in `messages`.
    rows_after: list[int]
    undone_at: float | None
    boundary: int | None  # If a server compacted its own copy: the last message before.


def record(
    sql: Connection,
    lineage_id: str,
    result: Compacted,
    now: float,
    *,
    rows_before: Sequence[int] = (),
    rows_after: Sequence[int] = (),
    boundary: int | None = None,
) -> None:
    """Record a compaction: ours with its two views, or a server's with its boundary."""
    row = {
        "lineage_id": lineage_id,
        "at": now,
        "tokens_before": result.tokens_before,
        "tokens_after": result.tokens_after,
        "rows_before": list(rows_before),
        "rows_after": list(rows_after),
        "boundary": boundary,
    }
    sql.execute(insert(compactions), row)


@reads
def history(sql: Connection, lineage_id: str) -> list[Compaction]:
    """A lineage's compactions, oldest first, with those that were undone."""
    query = select(compactions).filter_by(lineage_id=lineage_id).order_by(compactions.c.id)
    return list(map(_to_compaction, sql.execute(query)))


@reads
def views(sql: Connection, compaction: Compaction) -> tuple[list[Message], list[Message]]:
    """The view before a compaction, and the view after it."""
    return rows.load(sql, compaction.rows_before), rows.load(sql, compaction.rows_after)


def in_force(sql: Connection, lineage_id: str) -> Iterator[Compaction]:
    """Our compactions of a lineage that have not been undone, newest first."""
    ours = select(compactions.c.id).filter_by(lineage_id=lineage_id, undone_at=None, boundary=None)
    for each in sql.scalars(ours.order_by(compactions.c.id.desc())).all():
        yield _to_compaction(sql.execute(select(compactions).filter_by(id=each)).one())


def mark_undone(sql: Connection, compaction: Compaction, now: float) -> None:
    sql.execute(update(compactions).filter_by(id=compaction.id).values(undone_at=now))


def _to_compaction(row: Row[Any]) -> Compaction:
    return Compaction(**{name: getattr(row, name) for name in Compaction.__dataclass_fields__})
