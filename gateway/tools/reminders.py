"""The tools with which the agent sets and cancels reminders."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from cronsim import CronSimError
from pydantic import Field

from agent.clock import Clock
from agent.tools.registry import Tool, ToolError, ToolResult, tool
from gateway.store import reminders
from gateway.store.db.database import Database
from gateway.store.reminders import Reminder, next_time
from gateway.tools.scope import ToolScope

At = Annotated[str, Field(description="The user's local time, as 2027-03-01 09:00")]
Cron = Annotated[str, Field(description="To repeat: five fields, in local time")]
IsTask = Annotated[bool, Field(description="You get the text as a request")]

_MAX_REMINDERS = 50
_MAX_TEXT = 1_000
_TEN_YEARS = 10 * 366 * 24 * 3_600


def reminder_tools(scope: ToolScope, database: Database, clock: Clock) -> list[Tool]:
    conversation_id = scope.conversation_id

    @tool
    async def remind(
        text: str,
        at: At = "",
        in_minutes: float = 0,
        cron: Cron = "",
        is_task: IsTask = False,
    ) -> ToolResult:
        """Send the text to this chat later. Give one of at, in_minutes and cron."""
        asker = scope.asker()
        zone = str(await scope.transcript.time_zone())
        if asker.scheduled and is_task:  # It could keep itself going for ever.
            raise ToolError("A scheduled task cannot schedule another.")
        if not 0 < len(text.strip()) <= _MAX_TEXT:
            raise ToolError(f"The text needs 1 to {_MAX_TEXT} characters.")
        existing = await reminders.of(database, conversation_id)
        if len(existing) >= _MAX_REMINDERS:
            raise ToolError(f"A chat can have {_MAX_REMINDERS} reminders. Cancel one first.")
        due_at = _due_time(at, in_minutes, cron, zone, clock.now())
        blank = replace(
            asker, reply_to=None, quoted=None, attachments=(), album="", may_continue=False
        )
        message = replace(
            blank, text=f"⏰ {text.strip()}", scheduled="task" if is_task else "reminder"
        )
        new = Reminder(message, due_at, zone, cron or None)
        if same := next((each for each in existing if _is_repeat(new, each)), None):
            return ToolResult(f"That is set already: {same}", f"remind: already set {same}")
        made = await reminders.add(database, conversation_id, new)
        return ToolResult(f"Set: {made}\n/timezone changes the zone.", f"remind: set {made}")

    @tool
    async def cancel_reminder(number: int = 0) -> ToolResult:
        """Cancel a reminder, or with no number list them."""
        if number and not await reminders.cancel(database, conversation_id, [number]):
            raise ToolError(f"This chat has no reminder {number}.")
        left = "\n".join(map(str, await reminders.of(database, conversation_id)))
        return ToolResult(f"Now set:\n{left or 'none'}", f"cancel_reminder {number}: ok")

    return [remind, cancel_reminder]


def _is_repeat(new: Reminder, old: Reminder) -> bool:
    """Whether it is the same reminder from the same request. Small models repeat their calls."""
    return (new.message, new.cron) == (old.message, old.cron) and abs(new.due_at - old.due_at) < 60


def _due_time(at: str, minutes: float, cron: str, zone: str, now: float) -> float:
    if sum(map(bool, (at, minutes, cron))) != 1:
        raise ToolError("Give exactly one of at, in_minutes and cron.")
    try:
        if cron:
            due_at = next_time(cron, zone, now) if len(cron.split()) == 5 else None
        elif at:
            time = datetime.fromisoformat(at)
            due_at = time.replace(tzinfo=time.tzinfo or ZoneInfo(zone)).timestamp()
        else:
            due_at = now + 60 * minutes
    except (CronSimError, ValueError, OverflowError) as error:
        raise ToolError(f"That is not a time: {error}.") from None
    if not (due_at and now < due_at < now + _TEN_YEARS):
        local = datetime.fromtimestamp(now, ZoneInfo(zone))
        raise ToolError(f"That is no time in the next ten years. It is {local:%Y-%m-%d %H:%M} now.")
    return due_at
