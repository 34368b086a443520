"""The database. A transaction is one plain function, run off the event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, event
from sqlalchemy.exc import DBAPIError, IntegrityError

from agent.errors import ThreadkeepError
from agent.redaction import redact
from gateway.store.db import dialects
from gateway.store.db.migrate import is_current, migrate
from gateway.store.db.runner import Runner

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_RETRY_SECONDS = 0.5
_BROKEN = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_STRIKES = 3  # Damage to the search index alone shows once, and is then repaired.

# It opens every write of the task that sets it, and raises an error if that may no longer write.
fence: ContextVar[Callable[[Connection], None] | None] = ContextVar("fence", default=None)


class Damaged(ThreadkeepError):
    pass


class Database:
    def __init__(self, place: Path | str) -> None:
        self.name = str(place) if isinstance(place, Path) else "The PostgreSQL database"
        self.trouble: str | None = None  # Why writes are waiting.
        self.patient = False  # Whether to wait for a lock or for space, however long it takes.
        self.damaged = asyncio.Event()
        self._strikes = 0
        self._dialect = dialects.named("sqlite" if isinstance(place, Path) else "postgresql")
        self._engine = self._dialect.engine(place)
        self._writer, self._readers = self._dialect.runners(self._engine)

    def on_message(self, listener: Callable[[Connection, Any], None]) -> None:
        """Have each transaction that stores a message for a turn do this too."""
        event.listen(self._engine, "begin", lambda sql: sql.info.update(on_message=listener))

    async def write(self, transaction: Callable[[Connection], T]) -> T:
        if self.damaged.is_set():
            raise self.damage()
        check = fence.get()

        def fenced(sql: Connection) -> T:
            if check:
                check(sql)
            return transaction(sql)

        return await self._persist(self._writer, fenced)

    async def read(self, transaction: Callable[[Connection], T]) -> T:
        return await self._persist(self._readers, transaction)

    async def _persist(self, runner: Runner, transaction: Callable[[Connection], T]) -> T:
        for failures in count():
            try:
                result = await runner.run(transaction)
            except DBAPIError as error:
                self._note(error, failures)
            else:
                self.trouble = None if failures or runner is self._writer else self.trouble
                break
            await asyncio.sleep(_RETRY_SECONDS if failures else 0)
        return result

    def _note(self, error: DBAPIError, failures: int) -> None:
        """Raise it, unless it is worth waiting out."""
        self._strikes += getattr(error.orig, "sqlite_errorname", "") in _BROKEN
        if self._strikes >= _STRIKES:
            self.damaged.set()
        lost_a_race = isinstance(error, IntegrityError)
        if not (self.patient and self._dialect.is_passing(error)) or (lost_a_race and failures > 2):
            raise error
        if failures and not (self.trouble or lost_a_race):
            self.trouble = str(error.orig).splitlines()[0]
            log.error("The database is not taking work (%s). Waiting for it.", self.trouble)

    def damage(self) -> Damaged:
        return Damaged(
            f"{self.name} is damaged, so nothing more is written to it. Run `threadkeep doctor`, "
            "and `threadkeep restore` with your last backup."
        )

    async def scrub(self) -> None:
        await asyncio.to_thread(self._dialect.scrub, self._engine)

    def close(self) -> None:
        self._writer.close()
        self._readers.close()
        self._engine.dispose()


@asynccontextmanager
async def open_database(place: Path | str) -> AsyncIterator[Database]:
    database = Database(place)
    try:
        try:
            if not await database.read(is_current):
                await database.write(migrate)
        except DBAPIError as error:
            cure = "its permissions and the free space, or use `threadkeep restore`"
            raise ThreadkeepError(
                f"{database.name} cannot be opened: {redact(' '.join(str(error.orig).split()))}. "
                f"Check {cure if isinstance(place, Path) else '`database.url` and the server'}."
            ) from error
        database.patient = True
        yield database
    finally:
        database.patient = False
        await asyncio.to_thread(database.close)


def reads(
    query: Callable[Concatenate[Connection, P], T],
) -> Callable[Concatenate[Database, P], Coroutine[Any, Any, T]]:
    """Turn `query(sql, …)` into `await query(database, …)`."""

    @wraps(query)
    async def run(database: Database, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await database.read(lambda sql: query(sql, *args, **kwargs))

    return run


def writes(
    change: Callable[Concatenate[Connection, P], T],
) -> Callable[Concatenate[Database, P], Coroutine[Any, Any, T]]:
    """Turn `change(sql, …)` into `await change(database, …)`, one transaction."""

    @wraps(change)
    async def run(database: Database, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await database.write(lambda sql: change(sql, *args, **kwargs))

    return run
