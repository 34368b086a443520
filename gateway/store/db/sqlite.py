"""What is particular to SQLite: its connections, its errors and its full-text index."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.engine.interfaces import DBAPIConnection, ExceptionContext
from sqlalchemy.exc import DBAPIError

from agent.messages import replace_surrogates
from gateway.store.db.reader import Reader
from gateway.store.db.writer import Writer

LOCK_TIMEOUT = 2  # How long a statement waits for a lock before it fails and is retried.
_MAX_READ_CONNECTIONS = 2  # Each has a thread. The second keeps a long read from delaying others.
_MAX_GROUP_SIZE = 32
_SCRUB_TIMEOUT_MS = 20  # No write can start while a scrub waits for readers.
_PAGES_AT_ONCE = 50  # How much of the index one transaction merges or deletes.
_ACCESS_ERRORS = ("SQLITE_READONLY", "SQLITE_CANTOPEN")
_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", *_ACCESS_ERRORS)
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON")

_CREATE_INDEX = (
    "CREATE VIRTUAL TABLE {} USING fts5(terms, content='', columnsize=0, "
    "tokenize='porter unicode61 remove_diacritics 2')"
)
_SHADOW_TABLES = ("data", "idx", "config")  # The ordinary tables in which FTS5 keeps an index.
_ADD = text("INSERT INTO passage_index (rowid, terms) VALUES (:id, :terms)")
_REMOVE = text(
    "INSERT INTO passage_index (passage_index, rowid, terms) VALUES ('delete', :id, :terms)"
)
_INDEX_COMMAND = text("INSERT INTO passage_index (passage_index) VALUES (:command)")
_INDEX_OPTION = text("INSERT INTO passage_index (passage_index, rank) VALUES (:name, :value)")
_DELETE_PAGES = text(
    "DELETE FROM passage_index_data WHERE id IN (SELECT id FROM passage_index_data LIMIT :pages)"
)
_FIND = text(
    "SELECT group_concat(rowid) FROM (SELECT rowid FROM passage_index WHERE passage_index "
    "MATCH :match AND rowid BETWEEN :first AND :last ORDER BY rowid DESC LIMIT :limit)"
)


class Sqlite:
    """The `Dialect` of SQLite, with an FTS5 index that stores no text of its own.

    The driver would begin no transaction for a SELECT or for DDL, so we send every BEGIN.
    """

    max_read_threads = 2
    keeps_discarded_terms = True

    def create_engine(self, location: Path | str) -> Engine:
        engine = create_engine(URL.create("sqlite", database=str(location)), **_engine_options())
        event.listen(engine, "connect", _set_pragmas)
        event.listen(engine, "handle_error", _reconnect_without_access)
        return engine

    def create_writer(self, engine: Engine) -> Writer:
        return Writer(engine, threads=1, max_group_size=_MAX_GROUP_SIZE, begin="BEGIN IMMEDIATE")

    def create_reader(self, location: Path | str) -> Reader:
        reader = Reader(
            URL.create("sqlite+aiosqlite", database=str(location)),
            max_connections=_MAX_READ_CONNECTIONS,
            begin=begin_on_aiosqlite,
            **_engine_options(),
        )
        event.listen(reader.events, "connect", _set_pragmas)
        return reader

    def begin_blocking_read(self, sql: Connection) -> None:
        sql.exec_driver_sql("BEGIN")

    def is_transient(self, error: DBAPIError) -> bool:
        return getattr(error.orig, "sqlite_errorname", "").startswith(_TRANSIENT_ERRORS)

    def scrub(self, engine: Engine) -> bool:
        """Empty the WAL. Its pages are copied first, which needs no lock."""
        with engine.connect() as sql:
            run = sql.exec_driver_sql
            run("PRAGMA wal_checkpoint(PASSIVE)").close()
            run(f"PRAGMA busy_timeout = {_SCRUB_TIMEOUT_MS}").close()
            try:
                return not run("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
            finally:
                run(f"PRAGMA busy_timeout = {LOCK_TIMEOUT * 1_000}").close()

    def lock_for_migration(self, sql: Connection) -> None:
        """Do nothing: a write transaction has the whole file locked already."""

    def create_extras(self, sql: Connection) -> None:
        sql.exec_driver_sql(_CREATE_INDEX.format("passage_index"))

    def add_terms(self, sql: Connection, terms_by_passage: dict[int, str]) -> None:
        sql.execute(_ADD, _parameters(terms_by_passage))

    def remove_terms(self, sql: Connection, terms_by_passage: dict[int, str]) -> None:
        sql.execute(_REMOVE, _parameters(terms_by_passage))

    def discard_terms(self, sql: Connection, passage_ids: list[int]) -> None:
        """Do nothing: an index that stores no text has to be told the words to forget."""

    def find_passages(
        self, sql: Connection, scope: range, limit: int, groups: Sequence[list[str]]
    ) -> list[int]:
        alternatives = [" OR ".join(f'"{term}"' for term in group) for group in groups]
        match = " AND ".join(f"({each})" for each in alternatives)
        found = sql.scalar(
            _FIND, {"match": match, "first": scope.start, "last": scope.stop - 1, "limit": limit}
        )
        return list(map(int, found.split(","))) if found else []

    def check_index(self, sql: Connection) -> None:
        sql.execute(_INDEX_COMMAND, {"command": "integrity-check"})

    def begin_purge(self, sql: Connection) -> None:
        """Start a merge of all segments into one: FTS5's `optimize`, but in steps."""
        # By default a step would stop at a level with fewer than four segments.
        sql.execute(_INDEX_OPTION, {"name": "usermerge", "value": 2})
        sql.execute(_INDEX_OPTION, {"name": "merge", "value": -1})

    def purge_some(self, sql: Connection) -> bool:
        """Merge some pages, and then try one more.

        The first merge cannot tell whether the purge is over: new messages always give it work.
        """
        sql.execute(_INDEX_OPTION, {"name": "merge", "value": _PAGES_AT_ONCE})
        before = _count_changes(sql)
        sql.execute(_INDEX_OPTION, {"name": "merge", "value": 1})
        return _count_changes(sql) - before > 1  # The command itself counts as one.

    def empty_index(self, sql: Connection) -> bool:
        """Delete some of the index's pages. When none is left, drop it and create it again."""
        has_pages = inspect(sql).has_table("passage_index_data")
        if has_pages and sql.execute(_DELETE_PAGES, {"pages": _PAGES_AT_ONCE}).rowcount:
            return False
        self._replace_index(sql)
        return True

    def _replace_index(self, sql: Connection) -> None:
        """Drop the index and create it again.

        SQLite will not drop an index that it cannot open, so its shadow tables are first replaced
        by those of a blank one.
        """
        run = sql.exec_driver_sql
        run(_CREATE_INDEX.format("blank"))
        for name in _SHADOW_TABLES:
            layout = run(f"SELECT sql FROM sqlite_master WHERE name = 'blank_{name}'").scalar_one()
            run(f"DROP TABLE IF EXISTS passage_index_{name}")
            run(layout.replace("blank", "passage_index"))
            run(f"INSERT INTO passage_index_{name} SELECT * FROM blank_{name}")
        shadow_tables = [f"passage_index_{name}" for name in _SHADOW_TABLES]
        for table in ("passage_index", *shadow_tables, "blank"):
            run(f"DROP TABLE IF EXISTS {table}")
        self.create_extras(sql)


def begin_on_aiosqlite(sql: Connection) -> None:
    """Open a read transaction, so that the statements that follow see one snapshot.

    Asking the driver takes one trip to its thread, where `exec_driver_sql` takes three.
    """
    adapter: Any = sql.connection.dbapi_connection
    adapter.run_async(lambda driver: driver.execute_fetchall("BEGIN"))


def _count_changes(sql: Connection) -> int:
    changes: int = sql.exec_driver_sql("SELECT total_changes()").scalar_one()
    return changes


def _engine_options() -> dict[str, Any]:
    return {
        "connect_args": {"timeout": LOCK_TIMEOUT, "isolation_level": None},
        "json_serializer": lambda value: replace_surrogates(json.dumps(value, ensure_ascii=False)),
        "hide_parameters": True,  # They are people's messages, and errors get logged.
    }


def _reconnect_without_access(failure: ExceptionContext) -> None:
    """Drop a connection that may not write. It would stay so after the file is writable again."""
    if getattr(failure.original_exception, "sqlite_errorname", "").startswith(_ACCESS_ERRORS):
        failure.is_disconnect = True


def _set_pragmas(connection: DBAPIConnection, _: object) -> None:
    cursor = connection.cursor()
    for pragma in _PRAGMAS:
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()


def _parameters(terms_by_passage: dict[int, str]) -> list[dict[str, object]]:
    return [{"id": passage_id, "terms": terms} for passage_id, terms in terms_by_passage.items()]
