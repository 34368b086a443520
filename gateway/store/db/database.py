"""The database as the rest of the gateway sees it. A transaction is one plain function."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    nullcontext,
)
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, IntegrityError

from agent.disk import require_room
from agent.errors import ThreadkeepError
from agent.redaction import redact
from gateway.store.db import dialects
from gateway.store.db.migrate import is_current, is_outdated, migrate
from gateway.store.db.reader import ReadTransaction
from gateway.store.db.receipts import Receipts

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

RETRY_SECONDS = 0.5
_SCAN_THREADS = 2
_SCRUB_TRIES = 30
_SCRUB_PAUSE_SECONDS = 0.1
_MAX_CONFLICT_RETRIES = 3  # A unique key that is still taken after that is no race, but a fault.
_CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_MIN_ERRORS_FOR_DAMAGE = 3  # Damage to the search index alone shows once, and is then repaired.

# A check that opens every write of the task that sets it, and raises if that may no longer write.
fence: ContextVar[Callable[[Connection], None] | None] = ContextVar("fence", default=None)


class Damaged(ThreadkeepError):
    """The database file is corrupt, so writes are refused."""


def is_corruption(error: Exception) -> bool:
    """Whether the error says that the file is damaged. A few of those set `Database.damaged`."""
    name = getattr(error.orig, "sqlite_errorname", "") if isinstance(error, DBAPIError) else ""
    return name in _CORRUPTION_ERRORS


class Database:
    """An open SQLite file or PostgreSQL database, which runs transactions and retries them.

    Writes go to the `Writer`'s threads, and reads to the `Reader`'s asyncio engine. A transient
    error (a lock, a full or read-only disk, a lost connection) is retried, so a transaction may run
    more than once and should change nothing outside the database. It takes effect once, also if the
    answer to its commit is lost. Repeated corruption sets `damaged`.
    """

    def __init__(self, location: Path | str) -> None:
        is_file = isinstance(location, Path)
        self.name = str(location) if is_file else "The PostgreSQL database"
        self.is_sqlite = is_file
        self.retries_transient_errors = False  # If so, for as long as it takes.
        self.damaged = asyncio.Event()
        self._folder = location.parent if isinstance(location, Path) else None
        self._troubles: dict[object, str] = {}  # The error of each attempt that is being retried.
        self._corruption_errors = 0
        self._dialect = dialects.named("sqlite" if is_file else "postgresql")
        self._engine = self._dialect.create_engine(location)
        self._reader = self._dialect.create_reader(location)
        self._writer = self._dialect.create_writer(self._engine)
        self._receipts = None if is_file else Receipts()
        self._read_threads = ThreadPoolExecutor(self._dialect.max_read_threads, "database-search")
        self._scan_threads = ThreadPoolExecutor(_SCAN_THREADS, "database-scan")
        self.batch_lock = asyncio.Lock()  # See batches.py.

    @property
    def trouble(self) -> str | None:
        """The transient error that some work is waiting out, even if other work succeeds."""
        return next(iter(self._troubles.values()), None)

    async def has_room_for(self, size: int) -> bool:
        """Whether a file of `size` bytes can be stored. A server's disk cannot be seen from here.

        A write that does not fit would wait for ever. SQLite needs the room twice: in its log too.
        """
        if self._folder:
            try:
                await asyncio.to_thread(require_room, self._folder, 2 * size)
            except OSError:
                return False
        return True

    async def write(self, transaction: Callable[[Connection], T]) -> T:
        """Run a transaction off the event loop, and return its result once it is committed."""
        if self.damaged.is_set():
            raise self.damaged_error()
        check = fence.get()

        def fenced(sql: Connection) -> T:
            if check:
                check(sql)
            return transaction(sql)

        if self._receipts and self.retries_transient_errors:
            return await self._receipts.commit_once(fenced, self._commit)
        return await self._commit(fenced)

    async def _commit(self, transaction: Callable[[Connection], T]) -> T:
        return await self._retry(lambda: self._writer.run(transaction))

    async def read(self, query: Callable[[Connection], T]) -> T:
        """Run a query, whose own Python runs on the event loop. On SQLite it sees one snapshot."""
        return await self._retry(lambda: self._reader.run(query))

    async def read_in_thread(self, query: Callable[[Connection], T]) -> T:
        """Run a query like `read`, but wholly off the event loop.

        This is for search, which ranks in Python between dozens of statements.
        """
        return await self._read_on(self._read_threads, query)

    async def scan(self, query: Callable[[Connection], T]) -> T:
        """Run a query that may take seconds, on threads for which no turn waits."""
        return await self._read_on(self._scan_threads, query)

    async def _read_on(self, threads: ThreadPoolExecutor, query: Callable[[Connection], T]) -> T:
        def transact() -> T:
            with self._engine.connect() as sql:
                self._dialect.begin_blocking_read(sql)
                return query(sql)

        loop = asyncio.get_running_loop()
        return await self._retry(lambda: loop.run_in_executor(threads, transact))

    def read_transaction(self) -> AbstractAsyncContextManager[ReadTransaction]:
        """Hold one read transaction open for several queries. Those are not retried."""
        return self._reader.read_transaction()

    async def _retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat an attempt while its errors are transient: first at once, then with pauses."""
        failures = 0
        try:
            while True:
                try:
                    return await attempt()
                except DBAPIError as error:
                    self._count_corruption(error)
                    if not self._should_retry(error, failures):
                        raise
                    if failures:
                        self._report_trouble(attempt, error)
                await asyncio.sleep(RETRY_SECONDS if failures else 0)
                failures += 1
        finally:
            self._troubles.pop(attempt, None)

    def _count_corruption(self, error: DBAPIError) -> None:
        if is_corruption(error):
            self._corruption_errors += 1
        if self._corruption_errors >= _MIN_ERRORS_FOR_DAMAGE:
            self.damaged.set()

    def _should_retry(self, error: DBAPIError, failures: int) -> bool:
        if isinstance(error, IntegrityError) and failures >= _MAX_CONFLICT_RETRIES:
            return False
        return self.retries_transient_errors and self._dialect.is_transient(error)

    def _report_trouble(self, attempt: object, error: DBAPIError) -> None:
        """Set `trouble` and log it, once for each outage. Losing a race for a key is no outage."""
        if isinstance(error, IntegrityError):
            return
        cause = str(error.orig).splitlines()[0]
        if not self._troubles:
            log.error("The database is not taking work (%s). Waiting for it.", cause)
        self._troubles[attempt] = cause

    def damaged_error(self) -> Damaged:
        """The error to raise once `damaged` is set."""
        return Damaged(
            f"{self.name} is damaged, so nothing more is written to it. Run `threadkeep doctor`, "
            "and `threadkeep restore` with your last backup."
        )

    async def scrub(self) -> bool:
        """Remove the copies of deleted rows from the log. False if a reader holds on to them."""
        for _ in range(_SCRUB_TRIES):
            if await asyncio.to_thread(self._dialect.scrub, self._engine):
                return True
            await asyncio.sleep(_SCRUB_PAUSE_SECONDS)
        return False

    async def aclose(self) -> None:
        """Finish the transactions under way, and end every thread and connection."""
        try:
            await self._reader.close()
        finally:
            await asyncio.to_thread(self._stop_threads)

    def _stop_threads(self) -> None:
        self._writer.close()
        self._read_threads.shutdown()
        self._scan_threads.shutdown()
        self._engine.dispose()


@asynccontextmanager
async def open_database(
    location: Path | str,
    upgrading: Callable[[Database], AbstractAsyncContextManager[object]] = nullcontext,
) -> AsyncIterator[Database]:
    """Open a SQLite file or a PostgreSQL URL, creating or migrating its tables if need be.

    An upgrade of older tables runs inside `upgrading`, which may refuse it.
    """
    database = Database(location)
    try:
        try:
            if not await database.read(is_current):
                is_upgrade = await database.read(is_outdated)
                async with upgrading(database) if is_upgrade else nullcontext():
                    await database.write(migrate)
        except DBAPIError as error:
            cause = redact(" ".join(str(error.orig).split()))
            cause = cause if cause.endswith((".", "?")) else f"{cause}."
            if isinstance(location, Path):
                cure = "Check its permissions and the free space, or use `threadkeep restore`."
            else:
                cure = "Check `database.url` and the server."
            raise ThreadkeepError(f"{database.name} cannot be opened: {cause} {cure}") from error
        database.retries_transient_errors = True
        yield database
    finally:
        database.retries_transient_errors = False
        await asyncio.shield(database.aclose())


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
