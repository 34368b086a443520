"""How long the queues are, and how long their items have waited."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select, text, update

from gateway.envelopes import Chat
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import (
    approvals,
    chats,
    conversations,
    inbox,
    messages,
    outbox,
    reminders,
    set_aside,
)

# A job has no time of its own. Procrastinate logs the event of its being queued.
_JOBS_AGE = text("""
SELECT extract(epoch FROM now() - min(event.at)) FROM procrastinate_jobs AS job
JOIN procrastinate_events AS event ON event.job_id = job.id WHERE job.status IN ('todo', 'doing')
""")


@dataclass(frozen=True)
class Wait:
    """The items of one chat that wait in one queue."""

    queue: str
    chat: Chat
    count: int
    since: float  # When the oldest was queued.
    moved_at: float  # When the work on them last got further.


@reads
def in_queues(sql: Connection, now: float) -> list[Wait]:
    """What waits in the inbox and the outbox, and the reminders that are due."""
    return [*_in_inbox(sql, now), *_in_chats_queues(sql, now)]


def _in_inbox(sql: Connection, now: float) -> list[Wait]:
    """A turn gets further with each message or progress that it stores, and while it asks."""
    waiting = (
        select(inbox.c.conversation_id, inbox.c.platform)
        .add_columns(func.count().label("items"), func.min(inbox.c.queued_at).label("since"))
        .filter_by(done=0)
        .group_by(inbox.c.conversation_id, inbox.c.platform)
        .subquery()
    )
    chat_id = select(func.min(chats.c.chat_id)).filter_by(
        conversation_id=waiting.c.conversation_id, platform=waiting.c.platform
    )
    last_stored = (
        select(messages.c.created_at)
        .filter_by(session_id=conversations.c.session_id, active=1)
        .order_by(messages.c.id.desc())
        .limit(1)
    )
    asks_until = select(func.max(approvals.c.expires_at)).filter_by(
        conversation_id=waiting.c.conversation_id
    )
    query = select(
        waiting.c.platform,
        chat_id.scalar_subquery(),
        waiting.c["items"],
        waiting.c.since,
        last_stored.scalar_subquery(),
        asks_until.scalar_subquery(),
        conversations.c.progressed_at,
    ).join(conversations, conversations.c.id == waiting.c.conversation_id)
    found = []
    for platform, chat, count, since, *signs_of_life in sql.execute(query):
        moved_at = max([since, *filter(None, signs_of_life)])
        found.append(Wait("inbox", Chat(platform, chat), count, since, min(moved_at, now)))
    return found


def mark_progress(sql: Connection, conversation_id: int, at: float) -> None:
    """Note that a conversation's turn got further at that time, unless a later one is noted."""
    own = update(conversations).filter_by(id=conversation_id)
    is_news = func.coalesce(conversations.c.progressed_at, 0) < at
    sql.execute(own.where(is_news).values(progressed_at=at))


record_progress = writes(mark_progress)


def _in_chats_queues(sql: Connection, now: float) -> list[Wait]:
    found = []
    for table, queued_at in [(outbox, outbox.c.queued_at), (reminders, reminders.c.due_at)]:
        place = table.c.platform, table.c.chat_id
        query = select(*place, func.count(), func.min(queued_at)).where(queued_at <= now)
        for platform, chat_id, count, since in sql.execute(query.group_by(*place)):
            found.append(Wait(table.name, Chat(platform, chat_id), count, since, since))
    return found


@reads
def age_of_jobs(sql: Connection) -> float:
    """Seconds since the oldest unfinished job was queued. Only PostgreSQL has jobs."""
    return float(sql.scalar(_JOBS_AGE) or 0)


@reads
def set_aside_counts(sql: Connection) -> dict[str, int]:
    """How many items are set aside, by queue."""
    query = select(set_aside.c.queue, func.count()).group_by(set_aside.c.queue)
    return dict(sql.execute(query).all())
