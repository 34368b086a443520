"""Cursors: named values, most of which say how far some reading or some work has come."""

from sqlalchemy import Connection, bindparam, delete, insert, select

from gateway.store.db.schema import cursors

_GET = select(cursors.c.value).filter_by(name=bindparam("name"))


def get(sql: Connection, name: str) -> str | None:
    value: str | None = sql.scalar(_GET, {"name": name})
    return value


def put(sql: Connection, name: str, value: str | None) -> None:
    """Set a cursor, or delete it if the value is None."""
    sql.execute(delete(cursors).filter_by(name=name))
    if value is not None:
        sql.execute(insert(cursors), {"name": name, "value": value})


def draft_name(conversation_id: int) -> str:
    """The name of the cursor that holds a conversation's draft: a summary that is prepared."""
    return f"draft:{conversation_id}"
