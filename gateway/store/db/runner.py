"""Transactions on threads that keep their connections. Those that wait together commit together."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine

T = TypeVar("T")

_Job = tuple[Callable[[Connection], Any], Future[Any]]


class Runner:
    def __init__(
        self, engine: Engine, begin: str | None, threads: int, most_together: int = 1
    ) -> None:
        self._engine = engine
        self._begin = begin
        self._most_together = most_together
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name="database", daemon=True)
            for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    async def run(self, transaction: Callable[[Connection], T]) -> T:
        """It may be run more than once, and takes effect once."""
        future: Future[T] = Future()
        self._jobs.put((transaction, future))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        held: list[Connection] = []
        while batch := self._take():
            self._attempt([job for job in batch if job[1].set_running_or_notify_cancel()], held)
        for sql in held:
            sql.close()

    def _take(self) -> list[_Job]:
        batch: list[_Job] = []
        with suppress(Empty):
            while len(batch) < self._most_together:
                if (job := self._jobs.get(block=not batch)) is None:
                    self._jobs.put(None)  # For the other threads, and for our own next look.
                    break
                batch.append(job)
        return batch

    def _attempt(self, batch: list[_Job], held: list[Connection]) -> None:
        """If anything fails, each is run alone, so that only the one at fault sees the error."""
        try:
            results = self._transact([transaction for transaction, _ in batch], held)
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            for job in batch if len(batch) > 1 else []:
                self._attempt([job], held)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)

    def _transact(
        self, transactions: list[Callable[[Connection], Any]], held: list[Connection]
    ) -> list[Any]:
        sql = held.pop() if held else self._engine.connect()
        try:
            with sql.begin():
                if self._begin:
                    sql.exec_driver_sql(self._begin)
                results = [transaction(sql) for transaction in transactions]
        except BaseException:
            sql.close()  # After a failed commit, only the pool's reset ends the transaction.
            raise
        held.append(sql)
        return results
