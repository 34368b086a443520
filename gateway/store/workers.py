"""The workers as the database knows them: their heartbeats, and the problems that they report."""

import json
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, text

from gateway.store import cursors
from gateway.store.db import receipts
from gateway.store.db.database import reads, writes

_REGISTER = text("SELECT worker_id FROM procrastinate_register_worker_v1()")
_BEAT = text("""
INSERT INTO procrastinate_workers (id) OVERRIDING SYSTEM VALUE VALUES (:worker)
ON CONFLICT (id) DO UPDATE SET last_heartbeat = now() RETURNING last_heartbeat
""")
_UNREGISTER = text("SELECT procrastinate_unregister_worker_v1(:worker)")
_DELETE_DEAD = text("""
DELETE FROM procrastinate_workers AS worker
WHERE last_heartbeat <= :since
AND NOT EXISTS (SELECT FROM procrastinate_jobs WHERE worker_id = worker.id)
RETURNING id
""")
_ALIVE = text("""
SELECT id FROM procrastinate_workers
WHERE last_heartbeat > now() - make_interval(secs => :dead_after) ORDER BY id
""")
_COUNT_JOBS = text("""
SELECT task_name, count(DISTINCT lock) AS locks FROM procrastinate_jobs
WHERE status IN ('todo', 'doing') GROUP BY task_name
""")


@dataclass(frozen=True)
class Census:
    """The living workers, and the work that there is for them."""

    reports: list[dict[str, str]]  # Each worker's problems, by part.
    waiting: dict[str, int]  # How many conversations have a job, by kind of job.


def _report_name(worker: int) -> str:
    return f"worker:{worker}"


@writes
def register(sql: Connection) -> int:
    """Add a worker, and return its id."""
    return int(sql.execute(_REGISTER).scalar_one())


@writes
def beat(sql: Connection, worker: int) -> datetime:
    """Record a heartbeat, and return its time. A worker that was forgotten is registered again."""
    at: datetime = sql.execute(_BEAT, {"worker": worker}).scalar_one()
    return at


@writes
def report(sql: Connection, worker: int, problems: dict[str, str]) -> None:
    cursors.put(sql, _report_name(worker), json.dumps(problems) if problems else None)


@writes
def unregister(sql: Connection, worker: int) -> None:
    sql.execute(_UNREGISTER, {"worker": worker})
    cursors.put(sql, _report_name(worker), None)


@writes
def forget_dead(sql: Connection, since: datetime) -> None:
    """Delete what workers that are silent since then have left, once they have no jobs."""
    for worker in sql.scalars(_DELETE_DEAD, {"since": since}).all():
        cursors.put(sql, _report_name(worker), None)
    receipts.forget_old(sql)


@reads
def census(sql: Connection, dead_after: float) -> Census:
    alive = sql.scalars(_ALIVE, {"dead_after": dead_after}).all()
    reports = [json.loads(cursors.get(sql, _report_name(worker)) or "{}") for worker in alive]
    return Census(reports, {row.task_name: row.locks for row in sql.execute(_COUNT_JOBS)})
