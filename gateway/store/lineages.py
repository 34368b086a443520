"""Threads: what a person calls a session. One lasts from /new to /new, through every rotation."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from agent.messages import Message
from gateway.store import rows
from gateway.store.db.database import reads
from gateway.store.db.schema import messages, sessions
from gateway.store.sessions import Session, to_session

_LONGEST_OPENING = 50


@dataclass(frozen=True)
class Lineage:
    session: Session  # Its latest.
    requests: int
    opening: str  # The first thing that a person said in it.
    last_at: float
    session_ids: list[str]

    @property
    def name(self) -> str:
        opening = " ".join(self.opening.split())
        cut = opening[:_LONGEST_OPENING] + ("…" if len(opening) > _LONGEST_OPENING else "")
        return self.session.title or cut or "(empty)"

    def is_called(self, name: str) -> bool:
        return name.casefold() in (self.name.casefold(), *self.session_ids)


@reads
def lineages(sql: Connection, /, **owner: object) -> list[Lineage]:
    """In the order in which they began."""
    latest = (
        select(sessions)
        .filter_by(**owner)
        .where(sessions.c.end_reason.is_distinct_from("compression"))
    )
    first_row = select(func.min(messages.c.id)).where(
        messages.c.session_id == sessions.c.lineage_id
    )
    found = sql.execute(latest.order_by(first_row.scalar_subquery())).all()
    return [_lineage(sql, to_session(row), row.started_at) for row in found]


def _lineage(sql: Connection, session: Session, started_at: float) -> Lineage:
    said = rows.originals(lineage_id=session.lineage_id).where(messages.c.origin == "person")
    figures = said.with_only_columns(func.count(), func.max(messages.c.created_at)).order_by(None)
    count, last_at = sql.execute(figures).one()
    opening = sql.scalar(said.with_only_columns(messages.c.content).limit(1))
    ids = sql.scalars(select(sessions.c.id).filter_by(lineage_id=session.lineage_id))
    return Lineage(session, count, opening or "", last_at or started_at, list(ids))


@reads
def all_originals(sql: Connection, /, **owner: object) -> list[tuple[float, Message]]:
    found = sql.execute(rows.originals(**owner))
    return [(row.created_at, rows.to_message(row)) for row in found if "standing" not in row.extra]
