"""Procrastinate's jobs inside our own transactions, and signals between processes."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from procrastinate import App, SyncPsycopgConnector
from procrastinate.jobs import Job
from sqlalchemy import Connection, text

from gateway.envelopes import InboxItem, command_name
from gateway.store.db.database import reads, writes
from gateway.store.sessions import LeaseLost

CHANNEL = "threadkeep"
TURN, COMPACTION = "turn", "compaction"

_DEFERRING = App(connector=SyncPsycopgConnector())  # Never opened: it uses our connections.
_QUEUED = text(
    "SELECT count(*) FROM procrastinate_jobs WHERE lock = :lock AND status IN ('todo', 'doing')"
)
_HOLDER = text("SELECT attempts, status FROM procrastinate_jobs WHERE id = :id")
_HELD = text(f"{_HOLDER.text} FOR SHARE")


def _defer(sql: Connection, task: str, conversation_id: int) -> None:
    """A compaction has a lock of its own, so that no turn waits for it."""
    lock, connection = f"{task}:{conversation_id}", sql.connection.driver_connection
    _DEFERRING.configure_task(task, lock=lock, connection=connection).defer(
        conversation_id=conversation_id
    )


def on_message(sql: Connection, item: InboxItem) -> None:
    if item.message.chat.platform == "console":  # The terminal answers its own.
        return
    _defer(sql, TURN, item.conversation_id)
    if command_name(item.message.text) == "stop":
        _signal(sql, "stop", item.conversation_id, item.id)


@writes
def ensure(sql: Connection, task: str, conversation_ids: Collection[int]) -> None:
    """Give each of them such a job, unless it has one."""
    for each in conversation_ids:
        if not sql.scalar(_QUEUED, {"lock": f"{task}:{each}"}):
            _defer(sql, task, each)


def _signal(sql: Connection, *words: str | int) -> None:
    sql.execute(
        text("SELECT pg_notify(:channel, :words)"), {"channel": CHANNEL, "words": json.dumps(words)}
    )


signal = writes(_signal)


@dataclass
class Fence:
    """Lets a job write only while it has not been retried elsewhere."""

    job: Job
    over: bool = False  # Work that the job leaves running beside the turns is not fenced.

    def __call__(self, sql: Connection) -> None:
        if not self.over and sql.execute(_HELD, {"id": self.job.id}).first() != (
            self.job.attempts,
            "doing",
        ):
            raise LeaseLost


@reads
def is_anothers(sql: Connection, job: Job) -> bool:
    now = sql.execute(_HOLDER, {"id": job.id}).first()
    return bool(now and now.attempts != job.attempts and now.status in ("todo", "doing"))
