"""What is particular to SQLite: its connections, its errors and its full-text index."""

import json
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, text
from sqlalchemy.exc import DBAPIError

from agent.messages import replace_surrogates
from gateway.store.db.runner import Runner

_LOCK_SECONDS = 2
_READERS = 2
_MOST_TOGETHER = 32
_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON")
_INDEX = (
    "CREATE VIRTUAL TABLE {} USING fts5(terms, content='', columnsize=0, "
    "tokenize='porter unicode61 remove_diacritics 2')"
)
_SHADOW_TABLES = ("data", "idx", "config")
_ADD = text("INSERT INTO passage_index (rowid, terms) VALUES (:id, :terms)")
_REMOVE = text(
    "INSERT INTO passage_index (passage_index, rowid, terms) VALUES ('delete', :id, :terms)"
)
_ORDER = text("INSERT INTO passage_index (passage_index) VALUES (:order)")
_MATCHING = text(
    "SELECT group_concat(rowid) FROM (SELECT rowid FROM passage_index WHERE passage_index "
    "MATCH :match AND rowid BETWEEN :first AND :last ORDER BY rowid DESC LIMIT :limit)"
)


class Sqlite:
    def engine(self, place: Path | str) -> Engine:
        engine = create_engine(
            URL.create("sqlite", database=str(place)),
            connect_args={"timeout": _LOCK_SECONDS, "isolation_level": None},
            json_serializer=lambda value: replace_surrogates(json.dumps(value, ensure_ascii=False)),
            hide_parameters=True,  # They are people's messages, and errors get logged.
        )

        @event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _: object) -> None:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")

        return engine

    def runners(self, engine: Engine) -> tuple[Runner, Runner]:
        """The driver would begin no transaction for a SELECT or for DDL."""
        writer = Runner(engine, "BEGIN IMMEDIATE", 1, _MOST_TOGETHER)
        return writer, Runner(engine, "BEGIN", _READERS)

    def is_passing(self, error: DBAPIError) -> bool:
        return getattr(error.orig, "sqlite_errorname", "").startswith(_PASSING)

    def scrub(self, engine: Engine) -> None:
        with engine.connect() as sql:
            sql.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def before_migrating(self, sql: Connection) -> None:
        """Its one writer has the lock already."""

    def create_extras(self, sql: Connection) -> None:
        sql.exec_driver_sql(_INDEX.format("passage_index"))

    def add_terms(self, sql: Connection, entries: Sequence[tuple[int, str]]) -> None:
        sql.execute(_ADD, [{"id": passage, "terms": terms} for passage, terms in entries])

    def remove_terms(self, sql: Connection, entries: Sequence[tuple[int, str]]) -> None:
        """The index stores no text, so it has to be told again what it is to forget."""
        sql.execute(_REMOVE, [{"id": passage, "terms": terms} for passage, terms in entries])

    def matching(
        self, sql: Connection, scope: range, limit: int, groups: Sequence[list[str]]
    ) -> list[int]:
        match = " AND ".join("({})".format(" OR ".join(f'"{term}"' for term in g)) for g in groups)
        found = sql.scalar(
            _MATCHING,
            {"match": match, "first": scope.start, "last": scope.stop - 1, "limit": limit},
        )
        return list(map(int, found.split(","))) if found else []

    def check_index(self, sql: Connection) -> None:
        sql.execute(_ORDER, {"order": "integrity-check"})

    def purge_index(self, sql: Connection) -> None:
        sql.execute(_ORDER, {"order": "optimize"})

    def empty_index(self, sql: Connection) -> None:
        """SQLite will not drop an index that it cannot open, so that first gets sound insides."""
        run = sql.exec_driver_sql
        run(_INDEX.format("blank"))
        for name in _SHADOW_TABLES:
            layout = run(f"SELECT sql FROM sqlite_master WHERE name = 'blank_{name}'").scalar_one()
            run(f"DROP TABLE IF EXISTS passage_index_{name}")
            run(layout.replace("blank", "passage_index"))
            run(f"INSERT INTO passage_index_{name} SELECT * FROM blank_{name}")
        for table in ("passage_index", *(f"passage_index_{n}" for n in _SHADOW_TABLES), "blank"):
            run(f"DROP TABLE IF EXISTS {table}")
        self.create_extras(sql)
