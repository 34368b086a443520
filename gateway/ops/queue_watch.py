"""Watches the queues, for `/healthz` and `/metrics`."""

import time
from collections.abc import Collection
from typing import get_args

from gateway.runtime import metrics
from gateway.store import waits
from gateway.store.db.database import Database
from gateway.store.set_aside import Queue

_MAX_CHATS_NAMED = 20
_WAITING = {
    "inbox": "a message has waited {} s for its answer",
    "outbox": "a reply has waited {} s to be sent",
    "reminders": "a reminder is {} s overdue",
}


async def stuck_chats(
    database: Database, platforms: Collection[str], max_wait: float
) -> dict[str, str]:
    """A health check: the chats whose oldest waiting item has got no further for too long."""
    now = time.time()
    oldest_first = sorted(await waits.in_queues(database, now), key=lambda wait: wait.since)
    stuck: dict[str, str] = {}
    for wait in oldest_first:
        if wait.chat.platform in platforms and now - wait.moved_at > max_wait:
            problem = _WAITING[wait.queue].format(round(now - wait.since))
            stuck.setdefault(f"chat {wait.chat}", problem)
    named = dict(list(stuck.items())[:_MAX_CHATS_NAMED])
    if others := len(stuck) - len(named):
        named["other chats"] = f"{others} more have waited too long"
    return named


async def measure_queues(database: Database) -> None:
    """Set the metrics of the queues' lengths and ages."""
    now = time.time()
    waiting = await waits.in_queues(database, now)
    metrics.UNANSWERED.set(sum(wait.count for wait in waiting if wait.queue == "inbox"))
    metrics.UNSENT.set(sum(wait.count for wait in waiting if wait.queue == "outbox"))
    for queue in _WAITING:
        oldest = min((wait.since for wait in waiting if wait.queue == queue), default=now)
        metrics.QUEUE_AGE.labels(queue).set(max(now - oldest, 0))
    if not database.is_sqlite:
        metrics.QUEUE_AGE.labels("jobs").set(await waits.age_of_jobs(database))
    counts = await waits.set_aside_counts(database)
    for queue in get_args(Queue):
        metrics.SET_ASIDE.labels(queue).set(counts.get(queue, 0))
