"""The workers' health, as a gateway reports it: whether any runs, and what each says of itself."""

import os
import socket
from dataclasses import dataclass

from gateway.ops.health import Health
from gateway.store import jobs, workers
from gateway.store.db.database import Database

_QUEUES = {jobs.TURN: "turns", jobs.COMPACTION: "summaries"}


@dataclass(frozen=True)
class WorkerCheck:
    """A `Check` for a gateway. It names each queue that lacks a worker, and each worker's problems.

    Turns always need a worker. Summaries need one while any is ordered.
    """

    database: Database
    dead_after: float

    async def __call__(self) -> dict[str, str]:
        census = await workers.census(self.database, self.dead_after)
        if census.reports:
            return {part: why for report in census.reports for part, why in report.items()}
        waiting = {jobs.TURN: 0} | census.waiting
        return {
            f"worker for {name}": (
                f"none is running (chats waiting: {waiting[task]}). Start `threadkeep worker`."
            )
            for task, name in _QUEUES.items()
            if task in waiting
        }


async def publish(database: Database, worker: int, health: Health) -> None:
    """Store the results of a worker's own checks, where `WorkerCheck` finds them."""
    problems = await health.problems()
    problems.pop("database", None)  # That is over by the time this is stored.
    name = f"worker {socket.gethostname()}:{os.getpid()}"
    await workers.report(database, worker, {f"{p} on {name}": why for p, why in problems.items()})
