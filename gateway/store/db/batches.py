"""Work on any number of rows, in batches between which every other chat gets its turn.

1. `find` reads the rows' keys. That may take seconds, but holds neither the writer nor the loop.
2. `write_each` changes them by key, one short transaction for each batch.

A batch is bounded in bytes as well as in rows, since one message may hold a picture.
"""

import asyncio
import time
from array import array
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    LargeBinary,
    Select,
    Table,
    Text,
    cast,
    delete,
    func,
    literal,
    select,
)

from agent.progress import note_progress
from gateway.store.db.database import Database

T = TypeVar("T")

Batch = Sequence[Any]  # The primary keys of some rows.
Sized = Select[Any, Any]  # A query for rows' keys, each with its row's size.

MAX_ROWS = 250
_MAX_BYTES = 500_000  # A larger row is a batch of its own.
_MAX_PAUSE_SECONDS = 0.1
_FETCHED_AT_ONCE = 1_000


def size_of(table: Table) -> ColumnElement[int]:
    """About how many bytes a row of the table holds."""
    size: ColumnElement[int] = literal(0)
    for column in table.columns:
        if isinstance(column.type, JSON | Text | LargeBinary):
            value = cast(column, Text) if isinstance(column.type, JSON) else column
            size += func.coalesce(func.length(value), 0)
    return size


def select_keys(table: Table) -> Sized:
    (key,) = table.primary_key
    return select(key, size_of(table))


def split(sql: Connection, query: Sized, max_rows: int | None = None) -> Iterator[list[Any]]:
    """Run a query, and cut its keys into batches."""
    batch: list[Any] = []
    total = 0
    with sql.execute(query.execution_options(yield_per=_FETCHED_AT_ONCE)) as result:
        for key, size in result:
            if batch and (len(batch) == (max_rows or MAX_ROWS) or total + size > _MAX_BYTES):
                yield batch
                batch = []
                total = 0
            batch.append(key)
            total += size
    if batch:
        yield batch


def first(sql: Connection, query: Sized) -> list[Any]:
    """The first batch of a query that an index makes quick. It is empty if there are no rows."""
    return next(iter(list(split(sql, query.limit(MAX_ROWS)))), [])


async def find(database: Database, query: Sized, max_rows: int | None = None) -> list[Batch]:
    """All the batches of a query. A number takes 8 bytes in them."""

    def pack(keys: list[Any]) -> Batch:
        return array("q", keys) if isinstance(keys[0], int) else keys

    return await database.scan(lambda sql: list(map(pack, split(sql, query, max_rows))))


@asynccontextmanager
async def paced(database: Database) -> AsyncIterator[None]:
    """Run one batch, and then pause for as long as it took. Those of all chats take turns.

    The pause leaves the database's lock to other processes, and the GIL to the event loop.
    """
    async with database.batch_lock:
        start = time.monotonic()
        yield
        note_progress()
        await asyncio.sleep(min(time.monotonic() - start, _MAX_PAUSE_SECONDS))


async def write(database: Database, change: Callable[[Connection], T]) -> T:
    """Commit one batch of many."""
    async with paced(database):
        return await database.write(change)


async def write_until_done(database: Database, step: Callable[[Connection], bool]) -> None:
    """Commit a step again and again, for as long as it says that there is more to do."""
    while await write(database, step):
        pass


async def write_each(
    database: Database, batches: Iterable[Batch], change: Callable[[Connection, list[Any]], None]
) -> None:
    def apply(batch: Batch, sql: Connection) -> None:
        change(sql, list(batch))

    for batch in batches:
        await write(database, partial(apply, batch))


async def delete_rows(
    database: Database, table: Table, wanted: ColumnElement[bool], max_rows: int | None = None
) -> None:
    """Delete rows from a table whose primary key is one column."""
    (key,) = table.primary_key

    def delete_batch(sql: Connection, keys: list[Any]) -> None:
        sql.execute(delete(table).where(key.in_(keys)))

    found = await find(database, select_keys(table).where(wanted), max_rows)
    await write_each(database, found, delete_batch)
