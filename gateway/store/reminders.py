"""Reminders. One fires by entering the inbox, in the transaction that moves it on."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim
from sqlalchemy import Connection, Row, Select, delete, insert, select, update

from gateway.envelopes import Chat, InboxItem, Incoming
from gateway.runtime.retries import GaveUp, Refusal, describe
from gateway.runtime.streaks import STREAKS
from gateway.store import giving_up, inbox
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import reminders
from gateway.store.payloads import UNREADABLE, as_text, read_message

_LATE_SECONDS = 300
_MAX_FIRED_AT_ONCE = 50  # In one transaction.

_SOONEST_FIRST = (
    select(*reminders.c["id", "platform", "chat_id", "cron", "zone", "due_at"])
    .add_columns(as_text(reminders.c.message))
    .order_by(reminders.c.due_at, reminders.c.id)
)


@dataclass(frozen=True)
class Reminder:
    """A message that enters the inbox at a set time, once or by a cron schedule."""

    message: Incoming
    due_at: float
    zone: str
    cron: str | None = None
    id: int = 0

    @property
    def due(self) -> str:
        return f"{datetime.fromtimestamp(self.due_at, ZoneInfo(self.zone)):%a %Y-%m-%d %H:%M %Z}"

    def __str__(self) -> str:
        repeats = f", repeats {self.cron}" if self.cron else ""
        return f"{self.id}. {self.due}{repeats}: {self.message.text}"


def next_time(cron: str, zone: str, after: float) -> float | None:
    """When a cron schedule next fires, if ever."""
    times = CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(zone)))
    return next((time.timestamp() for time in times if time.timestamp() > after), None)


@writes
def add(sql: Connection, conversation_id: int, new: Reminder) -> Reminder:
    chat = new.message.chat
    row = asdict(new)
    row |= {"conversation_id": conversation_id, "platform": chat.platform, "chat_id": chat.id}
    del row["id"]
    return replace(
        new, id=sql.execute(insert(reminders).returning(reminders.c.id), row).scalar_one()
    )


@reads
def of(sql: Connection, conversation_id: int) -> list[Reminder]:
    """A conversation's reminders, the soonest first."""
    return [
        Reminder(message, row.due_at, row.zone, row.cron, row.id)
        for row in sql.execute(_SOONEST_FIRST.filter_by(conversation_id=conversation_id))
        if (message := read_message(row.message))
    ]


@writes
def cancel(sql: Connection, conversation_id: int, ids: Collection[int]) -> int:
    own = delete(reminders).filter_by(conversation_id=conversation_id)
    return sql.execute(own.where(reminders.c.id.in_([i for i in ids if 0 < i < 2**31]))).rowcount


@reads
def is_any_due(sql: Connection, platforms: Collection[str], now: float) -> bool:
    return sql.execute(_due(platforms, now).limit(1)).first() is not None


def _due(platforms: Collection[str], now: float) -> Select[Any]:
    return _SOONEST_FIRST.where(reminders.c.due_at <= now, reminders.c.platform.in_(platforms))


def move_due_to_inbox(sql: Connection, platforms: Collection[str], now: float) -> list[InboxItem]:
    """Fire the first reminders that are due. One that has been missed several times fires once."""
    fired = []
    for row in sql.execute(_due(platforms, now).limit(_MAX_FIRED_AT_ONCE).with_for_update()).all():
        try:
            message = _as_incoming(row, now)
            next_due = next_time(row.cron, row.zone, now) if row.cron else None
        except (
            Exception
        ) as error:  # These depend on the row alone, so a retry would change nothing.
            giving_up.on_reminder(sql, row, GaveUp(describe(error), 1))
            continue
        STREAKS.note_done("reminders")
        if item := inbox.add(sql, message):
            fired.append(item)
        if next_due:
            sql.execute(update(reminders).filter_by(id=row.id).values(due_at=next_due))
        else:
            sql.execute(delete(reminders).filter_by(id=row.id))
    return fired


fire = writes(move_due_to_inbox)


def _as_incoming(row: Row[Any], now: float) -> Incoming:
    message = read_message(row.message)
    if message is None:
        raise Refusal(UNREADABLE)
    reminder = Reminder(message, row.due_at, row.zone)
    text = reminder.message.text
    if now - row.due_at > _LATE_SECONDS:
        text += f" (due {reminder.due})"
    return replace(
        reminder.message,
        chat=Chat(row.platform, row.chat_id),
        key=f"reminder:{row.id}:{row.due_at:.0f}",
        text=text,
        sent_at=now,
    )
