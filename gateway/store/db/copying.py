"""Reading, copying and checking a SQLite file that may be in use. Only SQLite may touch it."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiosqlite
from sqlalchemy import URL, Connection
from sqlalchemy.exc import DBAPIError

from agent.errors import ThreadkeepError
from gateway.store.db.reader import Reader, ReadTransaction
from gateway.store.db.sqlite import begin_on_aiosqlite

_LOCK_TIMEOUT = 30
_MAX_DAMAGE_LENGTH = 200
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'passage_index%'"


@asynccontextmanager
async def open_read_only(path: Path) -> AsyncIterator[Reader]:
    """Open any SQLite file, ours or not, without changing it. Failures are `sqlite3.Error`s."""
    reader = Reader(
        _read_only_url(path),
        max_connections=1,
        begin=begin_on_aiosqlite,
        connect_args={"timeout": _LOCK_TIMEOUT},
        hide_parameters=True,
    )
    try:
        yield reader
    except DBAPIError as error:
        raise (error.orig or error) from None
    finally:
        await reader.close()


def _read_only_url(path: Path) -> URL:
    uri = path.absolute().as_uri()
    return URL.create("sqlite+aiosqlite", database=uri, query={"mode": "ro", "uri": "true"})


async def fetch_rows(
    read_transaction: ReadTransaction, statement: str, *values: object
) -> list[dict[str, Any]]:
    """The rows that plain SQL gives, for a database whose tables we do not declare."""
    return await read_transaction.read(
        lambda sql: list(map(dict, sql.exec_driver_sql(statement, values).mappings()))
    )


async def copy_database(source: Path, target: Path) -> None:
    """Copy one moment's state into a single private file, however much is written meanwhile."""
    _create_private(target)
    try:
        async with aiosqlite.connect(target) as copy, open_read_only(source) as live:
            await live.run(lambda sql: _back_up(sql, copy))
            await copy.execute_fetchall("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        target.unlink()  # noqa: ASYNC240 - nothing else runs on the loop of a backup
        raise ThreadkeepError(
            f"{source} could not be copied: {error}. Check the free space."
        ) from error


def _create_private(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.touch(mode=0o600)


def _back_up(sql: Connection, copy: aiosqlite.Connection) -> None:
    """Run SQLite's online backup, which only the driver offers."""
    adapter: Any = sql.connection.dbapi_connection
    adapter.run_async(lambda driver: driver.backup(copy))


async def find_damage(path: Path) -> str | None:
    """Say what is wrong with a database, if anything.

    The search index is left aside, since that can be built again.
    """
    try:
        async with open_read_only(path) as reader:
            return await reader.run(_check_tables)
    except sqlite3.Error as error:
        return str(error)


def _check_tables(sql: Connection) -> str | None:
    for table in sql.exec_driver_sql(_TABLES).scalars().all():
        verdict = sql.exec_driver_sql("SELECT * FROM pragma_quick_check(?)", (table,)).scalar()
        if verdict != "ok":
            return " ".join(str(verdict).split())[:_MAX_DAMAGE_LENGTH]
    return None
