"""Copying a whole store into an empty PostgreSQL database."""

import asyncio

from sqlalchemy import Connection, func, insert, select, text

from agent.errors import ThreadkeepError
from gateway.store import cursors
from gateway.store.db.database import Database
from gateway.store.db.schema import conversations, metadata, sessions
from gateway.store.search import index

_BATCH = 1_000


async def move_store(old: Database, new: Database) -> dict[str, int]:
    loop = asyncio.get_running_loop()

    def while_reading(source: Connection) -> dict[str, int]:
        writing = new.write(lambda target: _copy(source, target))
        return asyncio.run_coroutine_threadsafe(writing, loop).result()

    return await old.read(while_reading)


def _copy(source: Connection, target: Connection) -> dict[str, int]:
    """It is one transaction, which commits only if every table's count agrees."""
    if target.scalar(select(func.count()).select_from(conversations)):
        raise ThreadkeepError("That database has conversations already. Give an empty one.")
    counts = {}
    for table in metadata.sorted_tables:
        target.execute(table.delete())
        order = [text("rowid")] if table is sessions else list(table.primary_key)  # Parents first.
        for batch in source.execute(select(table).order_by(*order)).mappings().partitions(_BATCH):
            target.execute(insert(table), list(map(dict, batch)))
        there, here = (
            sql.scalar(select(func.count()).select_from(table)) for sql in (source, target)
        )
        if there != here:
            raise ThreadkeepError(
                f"{table.name} has {there} rows and {here} arrived. Nothing is kept."
            )
        counts[table.name] = here or 0
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            target.execute(
                select(func.setval(sequence, func.coalesce(func.max(column), 0) + 1, False))
            )
    cursors.put(target, index.REBUILDING, "0")
    return counts
