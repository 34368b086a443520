"""Reminders. One fires by entering the inbox, in the transaction that moves it on."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim
from sqlalchemy import Connection, Row, delete, func, insert, select, update

from gateway.envelopes import Chat, InboxItem, Incoming
from gateway.store import inbox
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import reminders

_LATE_SECONDS = 300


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
    found = next(CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(zone))), None)
    return found.timestamp() if found else None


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
    own = select(reminders).filter_by(conversation_id=conversation_id).order_by(reminders.c.due_at)
    return [
        Reminder(inbox.to_incoming(r.message), r.due_at, r.zone, r.cron, r.id)
        for r in sql.execute(own)
    ]


@writes
def cancel(sql: Connection, conversation_id: int, ids: Collection[int]) -> int:
    own = delete(reminders).filter_by(conversation_id=conversation_id)
    return sql.execute(own.where(reminders.c.id.in_([i for i in ids if 0 < i < 2**31]))).rowcount


@reads
def earliest(sql: Connection, platforms: Collection[str]) -> float | None:
    """When the next reminder on these platforms is due."""
    ours = select(func.min(reminders.c.due_at)).where(reminders.c.platform.in_(platforms))
    return next(iter(sql.scalars(ours)), None)


def move_due_to_inbox(sql: Connection, platforms: Collection[str], now: float) -> list[InboxItem]:
    """Fire the reminders that are due. One that has been missed several times fires once."""
    due = select(reminders).where(reminders.c.due_at <= now, reminders.c.platform.in_(platforms))
    fired = []
    for row in sql.execute(due.order_by(reminders.c.due_at).with_for_update()).all():
        if item := inbox.add(sql, _as_incoming(row, now)):
            fired.append(item)
        next_due = next_time(row.cron, row.zone, now) if row.cron else None
        if next_due:
            sql.execute(update(reminders).filter_by(id=row.id).values(due_at=next_due))
        else:
            sql.execute(delete(reminders).filter_by(id=row.id))
    return fired


fire = writes(move_due_to_inbox)


def _as_incoming(row: Row[Any], now: float) -> Incoming:
    reminder = Reminder(inbox.to_incoming(row.message), row.due_at, row.zone)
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
