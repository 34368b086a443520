"""The little in which SQLite and PostgreSQL differ."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from agent.errors import ThreadkeepError
from gateway.store.db.reader import Reader
from gateway.store.db.sqlite import Sqlite
from gateway.store.db.writer import Writer


class Dialect(Protocol):
    """What each kind of database provides: connections, error kinds and a full-text index."""

    max_read_threads: int  # For `Database.read_in_thread`.
    keeps_discarded_terms: bool  # Until the full-text index is built again.

    def create_engine(self, location: Path | str) -> Engine:
        """Create the blocking engine, which only threads use."""

    def create_writer(self, engine: Engine) -> Writer: ...

    def create_reader(self, location: Path | str) -> Reader: ...

    def begin_blocking_read(self, sql: Connection) -> None:
        """Open a read transaction on the blocking engine, unless the driver does that itself."""

    def is_transient(self, error: DBAPIError) -> bool:
        """Whether the same transaction may work if it is retried."""

    def scrub(self, engine: Engine) -> bool:
        """Remove any copies of what has been deleted. False if that would keep writers waiting."""

    def lock_for_migration(self, sql: Connection) -> None:
        """Keep other processes from migrating until this transaction ends."""

    def create_extras(self, sql: Connection) -> None:
        """Create what schema.py cannot declare for both: the full-text index and the job queue."""

    def add_terms(self, sql: Connection, terms_by_passage: dict[int, str]) -> None:
        """Add passages to the full-text index."""

    def remove_terms(self, sql: Connection, terms_by_passage: dict[int, str]) -> None:
        """Remove passages from the full-text index, given the terms that they were added with."""

    def discard_terms(self, sql: Connection, passage_ids: list[int]) -> None:
        """Remove passages from the full-text index, if it can do that without their terms."""

    def find_passages(
        self, sql: Connection, scope: range, limit: int, groups: Sequence[list[str]]
    ) -> list[int]:
        """The ids of the newest passages in `scope` that hold a term from every group."""

    def check_index(self, sql: Connection) -> None:
        """Raise an error if the full-text index is damaged."""

    def begin_purge(self, sql: Connection) -> None:
        """Start to rewrite the full-text index, in whose pages removed words may linger."""

    def purge_some(self, sql: Connection) -> bool:
        """Rewrite a few more of its pages, and say whether any may be left."""

    def empty_index(self, sql: Connection) -> bool:
        """Delete some of the full-text index, even if it is damaged. True once it is empty."""


@cache
def named(name: str) -> Dialect:
    """The dialect that SQLAlchemy calls `name`."""
    if name == "sqlite":
        return Sqlite()
    try:
        from gateway.store.db.postgres import Postgres
    except ImportError as error:
        raise ThreadkeepError(
            "`database.url` needs the `postgres` extra: pip install '.[postgres]' in a clone."
        ) from error
    return Postgres()


def of(sql: Connection) -> Dialect:
    """The dialect of a connection."""
    return named(sql.dialect.name)
