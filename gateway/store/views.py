"""Reading and replacing a session's view, in such a way that a long one holds up nobody.

A view is its session's active rows, ordered by position and then by id. A row with no position has
its id as one. No position ever changes, so replacing a view touches only the rows that differ:

1. `plan` matches the new messages with the rows that exist. It only reads.
2. `stage` inserts rows for the other messages. They are inactive, so this can be done in batches.
3. `switch` flips the flags, in one transaction.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Row, func, select, update

from agent.messages import Message
from gateway.store import rows
from gateway.store.db.database import reads
from gateway.store.db.schema import messages
from gateway.store.sessions import StaleSession

_POSITION = func.coalesce(messages.c.position, messages.c.id)
_NEWEST_ID = 2**31 - 1  # A new row has a higher id than any other.
_FLIPS_IN_A_STATEMENT = 2_000


@dataclass(frozen=True, slots=True)
class Slot:
    """A message at its place in a view."""

    message: Message
    position: int = -1
    row_id: int = 0  # 0 until it has a row.

    @property
    def order(self) -> tuple[int, int]:
        return self.position, self.row_id


_START = Slot({"role": ""})  # What comes before the first slot.


@dataclass(frozen=True)
class Plan:
    """How to get from a session's view to another."""

    session_id: str
    old_rows: list[int]
    slots: list[Slot]  # The new view.

    @property
    def messages(self) -> list[Message]:
        return [slot.message for slot in self.slots]

    @property
    def new_rows(self) -> list[int]:
        return [slot.row_id for slot in self.slots]

    @property
    def unstaged(self) -> list[int]:
        """The places of the messages that have no row yet."""
        return [place for place, slot in enumerate(self.slots) if not slot.row_id]


def read(sql: Connection, session_id: str) -> list[Slot]:
    """A session's view, in the order in which the model sees it."""
    active = select(messages).filter_by(session_id=session_id, active=1)
    return rows.decode_in_batches(sql, active.order_by(_POSITION, messages.c.id), _to_slot)


@reads
def load(sql: Connection, session_id: str) -> list[Message]:
    return [slot.message for slot in read(sql, session_id)]


def _to_slot(row: Row[Any]) -> Slot:
    return Slot(rows.to_message(row), row.id if row.position is None else row.position, row.id)


def archived(sql: Connection, session_id: str, row_ids: Sequence[int]) -> list[Slot]:
    """Those of these rows that are the session's and are out of its view."""
    found = rows.fetch(sql, row_ids)
    return [_to_slot(row) for row in found if row.session_id == session_id and not row.active]


def plan(
    session_id: str, old: Sequence[Slot], new: Sequence[Message], reusable: Sequence[Slot]
) -> Plan:
    """A message keeps a reusable row if that holds it unchanged, and sorts in the right place."""
    versions = defaultdict(list)
    for slot in reusable:
        versions[slot.message["id"]].append(slot)

    slots = []
    floor = _START.order  # The next row that is kept has to sort after this.
    for message in new:
        candidates = versions.get(message.get("id", 0), ())
        kept = next((s for s in candidates if s.order > floor and s.message == message), None)
        slots.append(kept or Slot(message))
        floor = kept.order if kept else (floor[0], _NEWEST_ID)
    return Plan(session_id, [slot.row_id for slot in old], _fill_positions(slots))


def _fill_positions(slots: list[Slot]) -> list[Slot]:
    """Position the new slots between the kept ones.

    Where there is no gap, one shares the position of the slot before it, and follows by its id.
    """
    placed = [_START]
    for is_kept, group in groupby(slots, lambda slot: bool(slot.row_id)):
        run = list(group)
        if is_kept:
            placed += run
            continue
        end = len(placed) - 1 + len(run)
        ceiling = slots[end].position - 1 if end < len(slots) else _NEWEST_ID
        for slot in run:
            placed.append(replace(slot, position=min(placed[-1].position + 1, ceiling)))
    return placed[1:]


def stage(sql: Connection, plan: Plan, now: float) -> Plan:
    """Insert the next batch of the rows that the plan lacks, outside the view."""
    slots = plan.slots[:]
    for place in plan.unstaged[: rows.BATCH_SIZE]:
        message, position = slots[place].message, slots[place].position
        row_id = rows.insert_row(sql, plan.session_id, message, now, position=position, active=0)
        slots[place] = Slot({**message, "id": message.get("id", row_id)}, position, row_id)
    return replace(plan, slots=slots)


def switch(sql: Connection, plan: Plan, session_id: str, now: float) -> Plan:
    """Stage the last batch, and make the plan the view of its own session or of a new child.

    It raises `StaleSession` if the view has changed since the plan was made.
    """
    active = select(func.count(), func.max(messages.c.id))
    found = sql.execute(active.filter_by(session_id=plan.session_id, active=1)).one()
    if found != (len(plan.old_rows), max(plan.old_rows, default=None)):
        raise StaleSession
    plan = stage(sql, plan, now)
    old, new = set(plan.old_rows), set(plan.new_rows)
    if session_id == plan.session_id:
        _flip(sql, old - new, active=0, compacted=1)
        _flip(sql, new - old, active=1, compacted=0)
    else:
        _flip(sql, new, active=1, session_id=session_id)
    return plan


def _flip(sql: Connection, row_ids: set[int], **values: object) -> None:
    ordered = sorted(row_ids)
    for start in range(0, len(ordered), _FLIPS_IN_A_STATEMENT):
        batch = ordered[start : start + _FLIPS_IN_A_STATEMENT]
        sql.execute(update(messages).where(messages.c.id.in_(batch)).values(values))
