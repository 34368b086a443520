"""Copying a whole store into an empty PostgreSQL database, for `threadkeep move`."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection, Table, func, insert, select, text

from agent.errors import ThreadkeepError
from gateway.store import cursors
from gateway.store.db.database import Database
from gateway.store.db.reader import ReadTransaction
from gateway.store.db.schema import conversations, metadata, sessions
from gateway.store.search import index

T = TypeVar("T")

_BATCH_SIZE = 1_000


@dataclass(frozen=True)
class _Source:
    """A snapshot of the old database, which the new one's writer thread reads through the loop."""

    read_transaction: ReadTransaction
    loop: asyncio.AbstractEventLoop

    def read(self, query: Callable[[Connection], T]) -> T:
        return asyncio.run_coroutine_threadsafe(
            self.read_transaction.read(query), self.loop
        ).result()

    def read_batches(self, table: Table) -> Iterator[list[dict[str, Any]]]:
        """A table's rows, a batch at a time. A session comes after its parent."""
        order = [text("rowid")] if table is sessions else list(table.primary_key)
        query = select(table).order_by(*order).execution_options(yield_per=_BATCH_SIZE)
        rows = self.read(lambda sql: sql.execute(query))
        keys = table.columns.keys()  # What an insert expects: `lineage_id`, not `thread_id`.
        while batch := self.read(lambda sql: rows.fetchmany(_BATCH_SIZE)):
            yield [dict(zip(keys, row, strict=True)) for row in batch]


async def move_store(old: Database, new: Database) -> dict[str, int]:
    """Copy every table, and return its count of rows. The search index is left to be rebuilt.

    It is one transaction, which commits only if every table's count agrees.
    """
    async with old.read_transaction() as read_transaction:
        source = _Source(read_transaction, asyncio.get_running_loop())
        return await new.write(lambda target: _copy_tables(source, target))


def _copy_tables(source: _Source, target: Connection) -> dict[str, int]:
    if _count_rows(target, conversations):
        raise ThreadkeepError("That database has conversations already. Give an empty one.")
    counts = {table.name: _copy_table(source, target, table) for table in metadata.sorted_tables}
    cursors.put(target, index.REBUILDING, "0")
    return counts


def _copy_table(source: _Source, target: Connection, table: Table) -> int:
    target.execute(table.delete())
    for batch in source.read_batches(table):
        target.execute(insert(table), batch)
    expected = source.read(lambda sql: _count_rows(sql, table))
    arrived = _count_rows(target, table)
    if arrived != expected:
        raise ThreadkeepError(
            f"{table.name} has {expected} rows and {arrived} arrived. Nothing is kept."
        )
    _advance_sequence(target, table)
    return arrived


def _count_rows(sql: Connection, table: Table) -> int:
    return sql.execute(select(func.count()).select_from(table)).scalar_one()


def _advance_sequence(sql: Connection, table: Table) -> None:
    """Make the table's next id follow the copied ones."""
    column = table.autoincrement_column
    if column is not None:
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        next_id = func.coalesce(func.max(column), 0) + 1
        sql.execute(select(func.setval(sequence, next_id, False)))
