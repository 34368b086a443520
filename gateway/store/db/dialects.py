"""The little in which the two databases differ."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from agent.errors import ThreadkeepError
from gateway.store.db.runner import Runner
from gateway.store.db.sqlite import Sqlite


class Dialect(Protocol):
    def engine(self, place: Path | str) -> Engine: ...

    def runners(self, engine: Engine) -> tuple[Runner, Runner]:
        """For writing and for reading."""

    def is_passing(self, error: DBAPIError) -> bool:
        """Whether the same transaction may work later."""

    def scrub(self, engine: Engine) -> None:
        """Give up any copies of what has been deleted."""

    def before_migrating(self, sql: Connection) -> None: ...

    def create_extras(self, sql: Connection) -> None:
        """What the portable tables leave out."""

    def add_terms(self, sql: Connection, entries: Sequence[tuple[int, str]]) -> None: ...

    def remove_terms(self, sql: Connection, entries: Sequence[tuple[int, str]]) -> None: ...

    def matching(
        self, sql: Connection, scope: range, limit: int, groups: Sequence[list[str]]
    ) -> list[int]:
        """The newest passages that hold a term from every group."""

    def check_index(self, sql: Connection) -> None:
        """Raise an error if it is damaged."""

    def purge_index(self, sql: Connection) -> None:
        """Removed words may linger in its pages until this."""

    def empty_index(self, sql: Connection) -> None: ...


@cache
def named(name: str) -> Dialect:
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
    return named(sql.dialect.name)
