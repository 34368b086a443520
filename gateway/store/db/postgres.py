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
from sqlalchemy.exc import DBAPIError

from agent.messages import replace_surrogates
from gateway.store.db.runner import Runner

_THREADS = 4
_MIGRATION_LOCK = 0x746B_0001
_LONGEST_WORD = 200
_RACES = (psycopg.errors.UniqueViolation, psycopg.errors.IdleInTransactionSessionTimeout)
# A process that is paused inside a transaction must not hold its locks for ever.
CONNECTION: dict[str, Any] = {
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
_MATCHING = text(
    "SELECT ARRAY(SELECT id FROM passage_index WHERE terms @@ CAST(:match AS tsquery) "
    "AND id BETWEEN :first AND :last ORDER BY id DESC LIMIT :limit)"
)

_stemming = threading.Lock()
_stemmer = snowballstemmer.stemmer("porter")


class Postgres:
    def engine(self, place: Path | str) -> Engine:
        def connect() -> psycopg.Connection[Any]:
            connection = psycopg.connect(str(place), prepare_threshold=None, **CONNECTION)
            set_json_dumps(_as_json, connection)
            return connection

        engine = create_engine(
            "postgresql+psycopg://",
            creator=connect,  # So that the URL is read as every other PostgreSQL program reads it.
            hide_parameters=True,
            pool_size=2 * _THREADS + 1,
        )

        @event.listens_for(engine, "before_cursor_execute", retval=True)
        def without_nul(
            sql: Any, cursor: Any, statement: str, given: Any, *_: Any
        ) -> tuple[str, Any]:
            return statement, _storable(given)

        return engine

    def runners(self, engine: Engine) -> tuple[Runner, Runner]:
        return Runner(engine, None, _THREADS), Runner(engine, None, _THREADS)

    def is_passing(self, error: DBAPIError) -> bool:
        """Of two writers that race to add one row, the loser finds it there on its next try."""
        return error.connection_invalidated or isinstance(
            error.orig, (psycopg.OperationalError, *_RACES)
        )

    def scrub(self, engine: Engine) -> None:
        """Its own vacuum does that in time."""

    def before_migrating(self, sql: Connection) -> None:
        sql.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})

    def create_extras(self, sql: Connection) -> None:
        sql.exec_driver_sql(
            "CREATE TABLE passage_index (id bigint PRIMARY KEY, terms tsvector NOT NULL)"
        )
        sql.exec_driver_sql("CREATE INDEX ix_passage_terms ON passage_index USING gin (terms)")
        driver: Any = sql.connection.driver_connection
        driver.execute(SchemaManager.get_schema())

    def add_terms(self, sql: Connection, entries: Sequence[tuple[int, str]]) -> None:
        sql.execute(_ADD, [{"id": passage, "terms": _vector(terms)} for passage, terms in entries])

    def remove_terms(self, sql: Connection, entries: Sequence[tuple[int, str]]) -> None:
        ids = [passage for passage, _ in entries]
        sql.execute(text("DELETE FROM passage_index WHERE id = ANY(:ids)"), {"ids": ids})

    def matching(
        self, sql: Connection, scope: range, limit: int, groups: Sequence[list[str]]
    ) -> list[int]:
        phrases = [[" <-> ".join(_words(term)) or "' '" for term in group] for group in groups]
        match = " & ".join(f"({' | '.join(group)})" for group in phrases)
        return list(
            sql.scalar(
                _MATCHING,
                {"match": match, "first": scope.start, "last": scope.stop - 1, "limit": limit},
            )
        )

    def check_index(self, sql: Connection) -> None:
        sql.exec_driver_sql("SELECT id FROM passage_index LIMIT 1")

    def purge_index(self, sql: Connection) -> None:
        """Its rows have been deleted."""

    def empty_index(self, sql: Connection) -> None:
        sql.exec_driver_sql("DELETE FROM passage_index")


def _as_json(value: Any) -> str:
    return _NUL_IN_JSON.sub(r"\1\\ufffd", replace_surrogates(json.dumps(value, ensure_ascii=False)))


def _storable(given: Any) -> Any:
    """PostgreSQL has no NUL in text. One character replaces it, so that offsets hold."""
    if isinstance(given, dict):
        return {k: v.replace("\0", "\ufffd") if isinstance(v, str) else v for k, v in given.items()}
    return [_storable(each) for each in given] if isinstance(given, list) else given


def _words(terms: str) -> list[str]:
    """We cut and stem words ourselves: its own parser's results depend on the server's locale."""
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", terms)))
    return [f"'{_stem(word[:_LONGEST_WORD])}'" for word in _WORD.findall(plain)]


@lru_cache(50_000)
def _stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word)) if word.isascii() and len(word) > 2 else word


def _vector(terms: str) -> str:
    places = defaultdict(list)
    for place, word in enumerate(_words(terms), 1):
        places[word].append(str(place))
    return " ".join(f"{word}:{','.join(found)}" for word, found in places.items())
