"""Dropping what waits for a platform that is no longer served."""

from sqlalchemy import Connection, delete, func, select

from gateway.store import inbox
from gateway.store.db import schema
from gateway.store.db.database import reads, writes

LEADER_LOCK = 0x746B_0002  # On PostgreSQL, the active gateway holds this advisory lock.


@writes
def has_active_gateway(sql: Connection) -> bool:
    """Whether a gateway serves the platforms. Only PostgreSQL can tell."""
    return not sql.scalar(select(func.pg_try_advisory_xact_lock(LEADER_LOCK)))


@reads
def count_waiting(sql: Connection, platform: str) -> list[int]:
    """How many unanswered messages, unsent posts and reminders it has, in that order."""
    count = select(func.count())
    queries = [
        count.select_from(schema.inbox).filter_by(platform=platform, done=0),
        count.select_from(schema.outbox).filter_by(platform=platform),
        count.select_from(schema.reminders).filter_by(platform=platform),
    ]
    return [sql.execute(query).scalar_one() for query in queries]


@writes
def drop_waiting(sql: Connection, platform: str) -> int:
    """Drop its unanswered messages, unsent posts and reminders, and return how many there were."""
    unanswered = select(schema.inbox.c.id).filter_by(platform=platform, done=0)
    dropped = sum(inbox.close_row(sql, each) for each in sql.scalars(unanswered).all())
    for table in (schema.outbox, schema.reminders):
        dropped += sql.execute(delete(table).filter_by(platform=platform)).rowcount
    return dropped
