"""A worker's side of the job queue: taking a job, holding it, and letting go of it.

    todo ── take ──► doing ── finish, give_up ──► deleted
      ▲                │
      └────────────────┘
      retry_stalled: its worker has died, which counts as an attempt
      hand_back: its worker lives, and is not running it

The tables and functions are Procrastinate's. We call them in our own transactions, so that each
step waits out an outage, and so that only a job's holder can end it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, text

from agent.messages import Json
from gateway.envelopes import Post
from gateway.runtime.retries import GaveUp
from gateway.store import chats, outbox, set_aside
from gateway.store.db.database import reads, writes
from gateway.store.sessions import LeaseLost

_TAKE = text("""
SELECT job.id, job.attempts, job.task_name, job.lock, job.args
FROM procrastinate_workers AS worker, procrastinate_fetch_job_v2(NULL, worker.id) AS job
WHERE worker.id = :worker AND job.id IS NOT NULL
""")
_IS_OURS = "id = :id AND attempts = :attempts AND worker_id = :worker AND status = 'doing'"
_HOLD = text(f"SELECT 1 FROM procrastinate_jobs WHERE {_IS_OURS} FOR SHARE")
_DELETE = text(f"DELETE FROM procrastinate_jobs WHERE {_IS_OURS}")
_DELETE_FOLLOWERS = text("DELETE FROM procrastinate_jobs WHERE lock = :lock AND status = 'todo'")
_DELETE_SET_ASIDE = text("DELETE FROM set_aside WHERE queue = 'jobs' AND item ->> 'lock' = :lock")
_HELD = text(
    "SELECT id, attempts FROM procrastinate_jobs WHERE worker_id = :worker AND status = 'doing'"
)
_HAND_BACK = text("""
UPDATE procrastinate_jobs SET status = 'todo', worker_id = NULL
WHERE worker_id = :worker AND status = 'doing' AND id <> ALL(CAST(:running AS bigint[]))
""")
# A job that is locked has a write under way, which has to end first.
_RETRY_STALLED = text("""
UPDATE procrastinate_jobs SET status = 'todo', worker_id = NULL, attempts = attempts + 1
WHERE id IN (
    SELECT id FROM procrastinate_jobs AS job
    WHERE status = 'doing' AND NOT EXISTS (
        SELECT FROM procrastinate_workers WHERE id = job.worker_id AND last_heartbeat > :since
    )
    FOR UPDATE SKIP LOCKED
)
""")


@dataclass
class Lease:
    """A worker's hold on a job. It is lost once the job has been retried."""

    worker: int
    id: int
    attempts: int  # Those that ended with their worker.
    task: str
    lock: str | None
    arguments: Json
    ended: bool = False  # Work that the job leaves running beside the turns needs no lease.

    @property
    def conversation_id(self) -> int | None:
        """The conversation that the job is for, or None if it is no job of ours."""
        found = self.arguments.get("conversation_id")
        return found if isinstance(found, int) else None

    @property
    def key(self) -> dict[str, int]:
        return {"id": self.id, "attempts": self.attempts, "worker": self.worker}

    def check(self, sql: Connection) -> None:
        """Raise `LeaseLost`, or else keep the job ours until this transaction ends."""
        if self.ended or sql.scalar(_HOLD, self.key):
            return
        if not self.ended:  # It may have ended, and been deleted, during that query.
            raise LeaseLost


@writes
def take(sql: Connection, worker: int) -> Lease | None:
    """The oldest job whose lock is free, if there is one."""
    row = sql.execute(_TAKE, {"worker": worker}).first()
    return Lease(worker, *row) if row else None


def _finish(sql: Connection, lease: Lease) -> None:
    """Delete a job, and any like it that was set aside earlier. It may raise `LeaseLost`."""
    if not sql.execute(_DELETE, lease.key).rowcount:
        raise LeaseLost
    sql.execute(_DELETE_SET_ASIDE, {"lock": lease.lock})


finish = writes(_finish)


@writes
def give_up(sql: Connection, lease: Lease, cause: GaveUp, notice: str) -> None:
    """Set a job aside, with those like it that wait behind it, and send its chat any notice."""
    _finish(sql, lease)
    sql.execute(_DELETE_FOLLOWERS, {"lock": lease.lock})
    chat = chats.chat_of(sql, lease.conversation_id)
    payload = {"task": lease.task, "lock": lease.lock, "arguments": lease.arguments}
    set_aside.add(sql, set_aside.Item("jobs", chat, payload), cause)
    if chat.id and notice:
        outbox.add(sql, chat, [Post(notice, is_apology=True)])


@reads
def find_lost(sql: Connection, worker: int, leases: Collection[Lease]) -> list[Lease]:
    """Those of a worker's leases that no longer hold."""
    held = {(row.id, row.attempts) for row in sql.execute(_HELD, {"worker": worker})}
    return [lease for lease in leases if (lease.id, lease.attempts) not in held]


@writes
def hand_back(sql: Connection, worker: int, running: Collection[Lease]) -> int:
    """Queue again every job that is down as this worker's and is not running. Count them."""
    ids = [lease.id for lease in running]
    return sql.execute(_HAND_BACK, {"worker": worker, "running": ids}).rowcount


@writes
def retry_stalled(sql: Connection, since: datetime) -> int:
    """Queue again the jobs of workers that have been silent since then. Count them."""
    return sql.execute(_RETRY_STALLED, {"since": since}).rowcount
