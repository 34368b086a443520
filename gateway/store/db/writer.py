"""Writing: transactions run on threads, and those that wait together are committed together."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine

T = TypeVar("T")


@dataclass(frozen=True)
class _Write:
    """A transaction in the queue, and the future that its caller waits on."""

    transaction: Callable[[Connection], Any]
    future: Future[Any]


class Writer:
    """Runs write transactions off the event loop, with group commit.

    The slow part of a write is its commit, which waits for the disk. So a thread takes all that
    has queued up meanwhile, at most `max_group_size`, runs it in one database transaction and
    commits once. It never waits for a group to fill, and no caller hears before the commit.

    If anything in a group fails, all of it is rolled back and each transaction is retried alone.
    Only the one at fault sees an error.

    `begin` is the statement that opens a transaction, where the driver's own will not do.
    """

    def __init__(
        self, engine: Engine, *, threads: int, max_group_size: int, begin: str | None = None
    ) -> None:
        self._engine = engine
        self._begin = begin
        self._max_group_size = max_group_size
        self._queue: SimpleQueue[_Write | None] = SimpleQueue()  # None means stop.
        self._threads = [
            threading.Thread(target=self._serve, name="database-writer", daemon=True)
            for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    async def run(self, transaction: Callable[[Connection], T]) -> T:
        """Commit a transaction and return its result. It may run twice, but takes effect once."""
        future: Future[T] = Future()
        self._queue.put(_Write(transaction, future))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        """Finish what is queued and stop the threads. This blocks."""
        self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        kept: list[Connection] = []  # This thread's connection, while it has one.
        while group := self._take_group():
            uncancelled = [write for write in group if write.future.set_running_or_notify_cancel()]
            self._commit_group(uncancelled, kept)
        for sql in kept:
            sql.close()

    def _take_group(self) -> list[_Write]:
        """Wait for one write, and take those behind it too. An empty group means stop."""
        group: list[_Write] = []
        with suppress(Empty):
            while len(group) < self._max_group_size:
                write = self._queue.get(block=not group)
                if write is None:
                    self._queue.put(None)  # For the other threads, and for our own next look.
                    break
                group.append(write)
        return group

    def _commit_group(self, group: list[_Write], kept: list[Connection]) -> None:
        """Commit the writes together, or else each alone, and give every caller its outcome."""
        try:
            results = self._transact(group, kept)
        except Exception as error:
            if len(group) == 1:
                group[0].future.set_exception(error)
            else:
                for write in group:
                    self._commit_group([write], kept)
        else:
            for write, result in zip(group, results, strict=True):
                write.future.set_result(result)

    def _transact(self, group: list[_Write], kept: list[Connection]) -> list[Any]:
        """Run the writes in one database transaction, and return their results."""
        sql = kept.pop() if kept else self._engine.connect()
        try:
            with sql.begin():
                if self._begin:
                    sql.exec_driver_sql(self._begin)
                results = [write.transaction(sql) for write in group]
        except BaseException:
            sql.close()  # After a failed commit, only the pool's reset ends the transaction.
            raise
        kept.append(sql)
        return results
