"""Dropping what waits for a platform that is no longer served."""

from sqlalchemy import Connection, delete, select

from gateway.store import inbox
from gateway.store.db import schema
from gateway.store.db.database import writes


@writes
def drop_waiting(sql: Connection, platform: str) -> int:
    """Drop its unanswered messages, unsent posts and reminders, and return how many there were."""
    unanswered = select(schema.inbox.c.id).filter_by(platform=platform, done=0)
    dropped = sum(inbox.close_row(sql, each) for each in sql.scalars(unanswered).all())
    for table in (schema.outbox, schema.reminders):
        dropped += sql.execute(delete(table).filter_by(platform=platform)).rowcount
    return dropped
