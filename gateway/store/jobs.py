"""Procrastinate's jobs inside our own transactions, and signals between processes."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from procrastinate import App, SyncPsycopgConnector
from procrastinate.jobs import Job
from sqlalchemy import Connection, text

from gateway.envelopes import Incoming, Post
from gateway.store import inbox, reminders
from gateway.store.db.database import reads, writes
from gateway.store.sessions import LeaseLost

CHANNEL = "threadkeep"

# Kinds of job.
TURN = "turn"
COMPACTION = "compaction"

# Kinds of signal.
INTERRUPT = "stop"
OUTBOX = "outbox"

_APP = App(connector=SyncPsycopgConnector())  # Never opened: it uses our connections.
_QUEUED = text(
    "SELECT count(*) FROM procrastinate_jobs WHERE lock = :lock AND status IN ('todo', 'doing')"
)
_STATUS = text("SELECT attempts, status FROM procrastinate_jobs WHERE id = :id")
_LOCKED_STATUS = text(f"{_STATUS.text} FOR SHARE")


def _lock(task: str, conversation_id: int) -> str:
    """Jobs with one lock run in turn. Compactions have their own, so that no turn waits for one."""
    return f"{task}:{conversation_id}"


def _enqueue(sql: Connection, task: str, conversation_id: int) -> None:
    deferrer = _APP.configure_task(
        task, lock=_lock(task, conversation_id), connection=sql.connection.driver_connection
    )
    deferrer.defer(conversation_id=conversation_id)


enqueue = writes(_enqueue)


@writes
def accept(sql: Connection, message: Incoming, notices: Sequence[Post], interrupts: bool) -> bool:
    """Store a message together with the job for its turn. False if it has been delivered before."""
    item = inbox.add(sql, message, notices)
    if item is None:
        return False
    _enqueue(sql, TURN, item.conversation_id)
    if interrupts:
        _signal(sql, INTERRUPT, item.conversation_id, item.id)
    return True


@writes
def fire_reminders(sql: Connection, platforms: Collection[str], now: float) -> None:
    """Put the reminders that are due in the inbox, together with their jobs."""
    for item in reminders.move_due_to_inbox(sql, platforms, now):
        _enqueue(sql, TURN, item.conversation_id)


@writes
def ensure(sql: Connection, task: str, conversation_ids: Collection[int]) -> None:
    """Give each of them such a job, unless it has one."""
    for each in conversation_ids:
        if not sql.scalar(_QUEUED, {"lock": _lock(task, each)}):
            _enqueue(sql, task, each)


def _signal(sql: Connection, kind: str, *details: str | int) -> None:
    """Tell the other processes, once the transaction commits."""
    notice = {"channel": CHANNEL, "payload": json.dumps([kind, *details])}
    sql.execute(text("SELECT pg_notify(:channel, :payload)"), notice)


signal = writes(_signal)


@dataclass
class Lease:
    """A worker's hold on a job. It is lost once the job has been retried elsewhere."""

    job: Job
    ended: bool = False  # Work that the job leaves running beside the turns needs no lease.

    def check(self, sql: Connection) -> None:
        """Raise `LeaseLost`, or else keep the job ours until this transaction ends."""
        if self.ended:
            return
        status = sql.execute(_LOCKED_STATUS, {"id": self.job.id}).first()
        if status != (self.job.attempts, "doing"):
            raise LeaseLost


@reads
def is_running_elsewhere(sql: Connection, job: Job) -> bool:
    """Whether the job has been retried, and that try has not ended."""
    row = sql.execute(_STATUS, {"id": job.id}).first()
    return bool(row and row.attempts != job.attempts and row.status in ("todo", "doing"))
