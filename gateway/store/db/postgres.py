"""What is particular to PostgreSQL: its connections, its errors and its full-text index."""

import json
import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import psycopg
import regex
import snowballstemmer
from procrastinate.schema import SchemaManager
from psycopg.types.json import set_json_dumps
from sqlalchemy import Connection, Engine, create_engine, event, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError

from agent.messages import replace_surrogates
from gateway.store.db.reader import Reader
from gateway.store.db.writer import Writer

_URL = "postgresql+psycopg://"
_WRITER_THREADS = 4
_MAX_READ_CONNECTIONS = 4
_MIGRATION_LOCK = 0x746B_0001
_MAX_WORD_LENGTH = 200
_TRANSIENT_ERRORS = (
    psycopg.OperationalError,
    psycopg.errors.UniqueViolation,
    psycopg.errors.IdleInTransactionSessionTimeout,
)
# The options of every connection. A process that is paused inside a transaction must not hold its
# locks for ever.
CONNECTION_OPTIONS: dict[str, Any] = {
    "options": "-c idle_in_transaction_session_timeout=20s",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
}

_WORD = regex.compile(r"[\p{L}\p{N}\p{M}]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_NUL_IN_JSON = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")
_ADD = text(
    "INSERT INTO passage_index VALUES (:id, CAST(:terms AS tsvector)) ON CONFLICT DO NOTHING"
)
_FIND = text(
    "SELECT ARRAY(SELECT id FROM passage_index WHERE terms @@ CAST(:match AS tsquery) "
    "AND id BETWEEN :first AND :last ORDER BY id DESC LIMIT :limit)"
)

_stemmer_lock = threading.Lock()
_stemmer = snowballstemmer.stemmer("porter")


class Postgres:
    """The `Dialect` of PostgreSQL, with a `tsvector` index of words that we stem ourselves.

    psycopg is given the URL itself, so that it is read as every other PostgreSQL program reads it.
    """

    max_read_threads = 4
    keeps_discarded_terms = False

    def create_engine(self, location: Path | str) -> Engine:
        def connect() -> psycopg.Connection[Any]:
            connection = psycopg.connect(
                str(location), prepare_threshold=None, **CONNECTION_OPTIONS
            )
            set_json_dumps(_dump_json, connection)
            return connection

        pool_size = _WRITER_THREADS + self.max_read_threads
        engine = create_engine(_URL, creator=connect, hide_parameters=True, pool_size=pool_size)
        event.listen(engine, "before_cursor_execute", _before_execute, retval=True)
        event.listen(engine, "handle_error", _reconnect_if_read_only)
        return engine

    def create_writer(self, engine: Engine) -> Writer:
        """Create a writer without groups: the server takes several transactions at once."""
        return Writer(engine, threads=_WRITER_THREADS, max_group_size=1)

    def create_reader(self, location: Path | str) -> Reader:
        async def connect() -> psycopg.AsyncConnection[Any]:
            connection = await psycopg.AsyncConnection.connect(
                str(location), prepare_threshold=None, **CONNECTION_OPTIONS
            )
            set_json_dumps(_dump_json, connection)
            return connection

        reader = Reader(
            _URL, max_connections=_MAX_READ_CONNECTIONS, async_creator=connect, hide_parameters=True
        )
        event.listen(reader.events, "before_cursor_execute", _before_execute, retval=True)
        return reader

    def begin_blocking_read(self, sql: Connection) -> None:
        """Do nothing: psycopg begins with the first statement."""

    def is_transient(self, error: DBAPIError) -> bool:
        """Whether a connection or a race was lost.

        Of two writers that race to add one row, the loser finds it there on its retry.
        """
        return error.connection_invalidated or isinstance(error.orig, _TRANSIENT_ERRORS)

    def scrub(self, engine: Engine) -> bool:
        """Do nothing: the server's own vacuum does that in time."""
        return True

    def lock_for_migration(self, sql: Connection) -> None:
        sql.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})

    def create_extras(self, sql: Connection) -> None:
        sql.exec_driver_sql(
            "CREATE TABLE passage_index (id bigint PRIMARY KEY, terms tsvector NOT NULL)"
        )
        sql.exec_driver_sql("CREATE INDEX ix_passage_terms ON passage_index USING gin (terms)")
        # Procrastinate is pinned to this schema. A later one needs a migration of ours.
        driver: Any = sql.connection.driver_connection
        driver.execute(SchemaManager.get_schema())

    def add_terms(self, sql: Connection, terms_by_passage: dict[int, str]) -> None:
        entries = [
            {"id": passage_id, "terms": _to_tsvector(terms)}
            for passage_id, terms in terms_by_passage.items()
        ]
        sql.execute(_ADD, entries)

    def remove_terms(self, sql: Connection, terms_by_passage: dict[int, str]) -> None:
        self.discard_terms(sql, list(terms_by_passage))

    def discard_terms(self, sql: Connection, passage_ids: list[int]) -> None:
        sql.execute(text("DELETE FROM passage_index WHERE id = ANY(:ids)"), {"ids": passage_ids})

    def find_passages(
        self, sql: Connection, scope: range, limit: int, groups: Sequence[list[str]]
    ) -> list[int]:
        alternatives = [" | ".join(map(_to_phrase, group)) for group in groups]
        match = " & ".join(f"({each})" for each in alternatives)
        found = sql.scalar(
            _FIND, {"match": match, "first": scope.start, "last": scope.stop - 1, "limit": limit}
        )
        return list(found)

    def check_index(self, sql: Connection) -> None:
        sql.exec_driver_sql("SELECT id FROM passage_index LIMIT 1")

    def begin_purge(self, sql: Connection) -> None:
        """Do nothing: removing a passage deletes its row."""

    def purge_some(self, sql: Connection) -> bool:
        return False

    def empty_index(self, sql: Connection) -> bool:
        """Delete it all at once, which holds up no other writer."""
        sql.exec_driver_sql("DELETE FROM passage_index")
        return True


def _reconnect_if_read_only(failure: ExceptionContext) -> None:
    """Count a read-only server as a lost one. After a failover, a new connection finds its heir."""
    if isinstance(failure.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        failure.is_disconnect = True


def _dump_json(value: Any) -> str:
    """JSON that PostgreSQL accepts: without NUL or lone surrogates."""
    written = replace_surrogates(json.dumps(value, ensure_ascii=False))
    return _NUL_IN_JSON.sub(r"\1\\ufffd", written)


def _before_execute(
    sql: Connection, cursor: object, statement: str, parameters: Any, *_: object
) -> tuple[str, Any]:
    return statement, _replace_nul(parameters)


def _replace_nul(parameters: Any) -> Any:
    """Parameters without NUL, which text cannot hold. One character replaces it: offsets hold."""
    if isinstance(parameters, list):
        return [_replace_nul(each) for each in parameters]
    if not isinstance(parameters, dict):
        return parameters
    return {
        name: value.replace("\0", "\ufffd") if isinstance(value, str) else value
        for name, value in parameters.items()
    }


def _to_lexemes(terms: str) -> list[str]:
    """The words of a text, without accents, stemmed and quoted.

    We do this ourselves because the results of the server's parser depend on its locale.
    """
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", terms)))
    return [f"'{_stem(word[:_MAX_WORD_LENGTH])}'" for word in _WORD.findall(plain)]


@lru_cache(50_000)
def _stem(word: str) -> str:
    with _stemmer_lock:
        return str(_stemmer.stemWord(word)) if word.isascii() and len(word) > 2 else word


def _to_phrase(term: str) -> str:
    """A `tsquery` for a term's words in a row. One without words matches nothing."""
    return " <-> ".join(_to_lexemes(term)) or "' '"


def _to_tsvector(terms: str) -> str:
    """A `tsvector` in its text form: each word with its positions."""
    positions = defaultdict(list)
    for position, word in enumerate(_to_lexemes(terms), 1):
        positions[word].append(str(position))
    return " ".join(f"{word}:{','.join(found)}" for word, found in positions.items())
