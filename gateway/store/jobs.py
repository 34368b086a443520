"""Queueing Procrastinate's jobs inside our own transactions, and signals between processes."""

import json
from collections.abc import Collection, Sequence

from procrastinate import App, SyncPsycopgConnector
from sqlalchemy import Connection, text

from agent.messages import Json
from gateway.envelopes import InboxItem, Incoming, Post
from gateway.store import inbox, reminders
from gateway.store.db.database import writes

CHANNEL = "threadkeep"
NEW_JOB_CHANNEL = "procrastinate_any_queue_v1"  # A trigger of Procrastinate's notifies it.

# Kinds of job.
TURN = "turn"
COMPACTION = "compaction"

# Kinds of signal.
INTERRUPT = "stop"
OUTBOX = "outbox"
NEW_JOB = "job"

_APP = App(connector=SyncPsycopgConnector())  # Never opened: it uses our connections.
_HAS_JOB = text("""
SELECT EXISTS (SELECT FROM procrastinate_jobs WHERE lock = :lock AND status IN ('todo', 'doing'))
    OR EXISTS (SELECT FROM set_aside WHERE queue = 'jobs' AND item ->> 'lock' = :lock)
""")


def _lock(task: str, conversation_id: int) -> str:
    """Jobs with one lock run in turn. Compactions have their own, so that no turn waits for one."""
    return f"{task}:{conversation_id}"


def _defer(sql: Connection, task: str, lock: str | None, arguments: Json) -> None:
    driver = sql.connection.driver_connection
    _APP.configure_task(task, lock=lock, connection=driver).defer(**arguments)


def _enqueue(sql: Connection, task: str, conversation_id: int) -> None:
    _defer(sql, task, _lock(task, conversation_id), {"conversation_id": conversation_id})


def requeue(sql: Connection, payload: Json) -> None:
    """Queue a job that was set aside again, with no attempt counted."""
    _defer(sql, payload["task"], payload["lock"], payload["arguments"])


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
def accept_all(sql: Connection, messages: Sequence[Incoming]) -> list[InboxItem]:
    """Store messages, with a job for each conversation. Returns those that are no repeats."""
    items = inbox.add_all(sql, messages)
    for conversation_id in {item.conversation_id for item in items}:
        _enqueue(sql, TURN, conversation_id)
    return items


@writes
def fire_reminders(sql: Connection, platforms: Collection[str], now: float) -> None:
    """Put the reminders that are due in the inbox, together with their jobs."""
    for item in reminders.move_due_to_inbox(sql, platforms, now):
        _enqueue(sql, TURN, item.conversation_id)


@writes
def ensure(sql: Connection, task: str, conversation_ids: Collection[int]) -> None:
    """Give each of them such a job, unless it has one that waits, runs or is set aside."""
    for each in conversation_ids:
        if not sql.scalar(_HAS_JOB, {"lock": _lock(task, each)}):
            _enqueue(sql, task, each)


def _signal(sql: Connection, kind: str, *details: str | int) -> None:
    """Tell the other processes, once the transaction commits."""
    notice = {"channel": CHANNEL, "payload": json.dumps([kind, *details])}
    sql.execute(text("SELECT pg_notify(:channel, :payload)"), notice)


signal = writes(_signal)
