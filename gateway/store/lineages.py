"""Lineages: sessions together with their rotations, as they are listed and exported."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from gateway.store import rows
from gateway.store.db.database import Database
from gateway.store.db.schema import messages, sessions
from gateway.store.sessions import Session, to_session

_MAX_NAME_LENGTH = 50


@dataclass(frozen=True)
class Lineage:
    """A session with its rotations. It lasts from /new to /new, and people call it a session."""

    session: Session  # Its latest.
    requests: int  # How many messages people have sent in it.
    opening: str  # The first of those.
    last_at: float  # When the last was sent, or else when the session began.
    session_ids: list[str]

    @property
    def name(self) -> str:
        """Its title, or else the start of its opening."""
        opening = " ".join(self.opening.split())
        if len(opening) > _MAX_NAME_LENGTH:
            opening = opening[:_MAX_NAME_LENGTH] + "…"
        return self.session.title or opening or "(empty)"

    def is_called(self, name: str) -> bool:
        """Whether that is its name, or the id of one of its sessions."""
        return name.casefold() in (self.name.casefold(), *self.session_ids)


async def list_lineages(database: Database, /, **session_columns: object) -> list[Lineage]:
    """The lineages whose latest session has these values, in the order in which they began."""
    return await database.scan(lambda sql: _list(sql, session_columns))


def _list(sql: Connection, session_columns: dict[str, object]) -> list[Lineage]:
    latest = (
        select(sessions)
        .filter_by(**session_columns)
        .where(sessions.c.end_reason.is_distinct_from("compression"))
    )
    first_row = select(func.min(messages.c.id)).where(
        messages.c.session_id == sessions.c.lineage_id
    )
    found = sql.execute(latest.order_by(first_row.scalar_subquery())).all()
    return [_load_lineage(sql, to_session(row), row.started_at) for row in found]


def _load_lineage(sql: Connection, session: Session, started_at: float) -> Lineage:
    said = rows.originals(lineage_id=session.lineage_id).where(messages.c.origin == "person")
    figures = func.count(), func.max(messages.c.created_at), func.min(messages.c.id)
    count, last_at, first = sql.execute(said.with_only_columns(*figures).order_by(None)).one()
    opening = sql.scalar(select(messages.c.content).filter_by(id=first)) if first else ""
    ids = sql.scalars(select(sessions.c.id).filter_by(lineage_id=session.lineage_id))
    return Lineage(session, count, opening or "", last_at or started_at, list(ids))
