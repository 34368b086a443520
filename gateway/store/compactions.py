"""The record of compactions: the view before and after each, for undoing and for reports."""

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
    id: int
    at: float
    tokens_before: int
    tokens_after: int
    rows_before: list[int]
    rows_after: list[int]
    undone_at: float | None
    boundary: int | None


@dataclass(frozen=True)
class UndoPlan:
    compaction: Compaction
    messages: list[Message]  # The view before it, and then everything said since.


def record(
    sql: Connection, lineage_id: str, result: Compacted, now: float, **place: object
) -> None:
    sizes = {"tokens_before": result.tokens_before, "tokens_after": result.tokens_after}
    views: dict[str, object] = {"rows_before": [], "rows_after": [], **place}
    sql.execute(insert(compactions), {"lineage_id": lineage_id, "at": now, **sizes, **views})


@reads
def history(sql: Connection, lineage_id: str) -> list[Compaction]:
    query = select(compactions).filter_by(lineage_id=lineage_id).order_by(compactions.c.id)
    return list(map(_compaction, sql.execute(query)))


@reads
def views(sql: Connection, compaction: Compaction) -> tuple[list[Message], list[Message]]:
    return rows.load(sql, compaction.rows_before), rows.load(sql, compaction.rows_after)


@reads
def plan_undo(sql: Connection, lineage_id: str, view: list[Message]) -> UndoPlan | None:
    """What undoing the last compaction would give."""
    query = select(compactions).filter_by(lineage_id=lineage_id, undone_at=None, boundary=None)
    if not (row := sql.execute(query.order_by(compactions.c.id.desc()).limit(1)).first()):
        return None
    newest = max(*row.rows_before, *row.rows_after)
    since = [message for message in view if message["id"] > newest]
    return UndoPlan(_compaction(row), rows.load(sql, row.rows_before) + since)


def mark_undone(sql: Connection, compaction: Compaction, now: float) -> None:
    sql.execute(update(compactions).filter_by(id=compaction.id).values(undone_at=now))


def _compaction(row: Row[Any]) -> Compaction:
    return Compaction(**{name: getattr(row, name) for name in Compaction.__dataclass_fields__})
