"""Reading, through SQLAlchemy's asyncio engine."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from sqlalchemy import URL, Connection

from gateway.runtime.imports import skipping_init

# The package's `__init__` would load the whole ORM, which we never use: 7 MB and 0.1 s.
with skipping_init("sqlalchemy.ext.asyncio"):
    from sqlalchemy.ext.asyncio.engine import AsyncConnection, create_async_engine

T = TypeVar("T")

# At DEBUG it logs each statement with its parameters, which are people's words.
logging.getLogger("aiosqlite").setLevel(logging.INFO)
# The pool logs a traceback when a second Ctrl-C cuts its clean-up short.
# This handler keeps Python from printing that in a command with no log. The daemon still logs it.
logging.getLogger("sqlalchemy.pool").addHandler(logging.NullHandler())


class ReadTransaction:
    """An open read transaction, for a caller that awaits other things between its queries."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def read(self, query: Callable[[Connection], T]) -> T:
        return await self._connection.run_sync(query)


class Reader:
    """Runs read transactions on a few asyncio connections, which are opened as needed and kept.

    A query is a plain function of a connection. Its statements wait without blocking, but the
    Python between them runs on the event loop, so it must be brief or fetch its rows in batches.

    `begin` opens a transaction, where the driver would not. `options` go to the engine.
    """

    def __init__(
        self,
        url: URL | str,
        *,
        max_connections: int,
        begin: Callable[[Connection], None] | None = None,
        **options: Any,
    ) -> None:
        self._engine = create_async_engine(url, pool_size=max_connections, **options)
        self.events = self._engine.sync_engine  # What `sqlalchemy.event` listens on.
        self._begin = begin
        self._max_connections = max_connections
        self._slots = asyncio.Semaphore(max_connections)
        # Going through the pool for every read would make a small one cost a third more.
        self._idle: list[AsyncConnection] = []
        self._running: set[asyncio.Task[Any]] = set()

    async def run(self, query: Callable[[Connection], T]) -> T:
        """Run a query in a transaction of its own, and return its result.

        If the caller is cancelled, a query that has started runs to its end unheard. SQLAlchemy
        would throw away a connection that was interrupted.
        """
        await self._slots.acquire()
        task = asyncio.create_task(self._transact(query))
        self._running.add(task)
        task.add_done_callback(self._release)
        await asyncio.wait([task])  # Unlike `await task`, this does not pass a cancellation on.
        return task.result()

    @asynccontextmanager
    async def read_transaction(self) -> AsyncIterator[ReadTransaction]:
        """Hold one transaction open for several queries."""
        async with self._slots, self._borrow() as connection, connection.begin():
            if self._begin:
                await connection.run_sync(self._begin)
            yield ReadTransaction(connection)

    async def close(self) -> None:
        """Wait for the reads under way, and close the connections. No read starts afterwards."""
        for _ in range(self._max_connections):
            await self._slots.acquire()
        await self._close_idle()
        await self._engine.dispose()

    async def _transact(self, query: Callable[[Connection], T]) -> T:
        def transact(sql: Connection) -> T:
            with sql.begin():
                if self._begin:
                    self._begin(sql)
                return query(sql)

        async with self._borrow() as connection:
            return await connection.run_sync(transact)

    @asynccontextmanager
    async def _borrow(self) -> AsyncIterator[AsyncConnection]:
        """Lend a connection to someone who holds a slot.

        After an error, all go back to the pool, which replaces them if the server was lost.
        """
        connection = self._idle.pop() if self._idle else await self._engine.connect()
        try:
            yield connection
        except BaseException:
            await connection.close()
            await self._close_idle()
            raise
        self._idle.append(connection)

    async def _close_idle(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    def _release(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._slots.release()
        if not task.cancelled():
            task.exception()  # Marks it as seen, or asyncio would log it once the caller is gone.
