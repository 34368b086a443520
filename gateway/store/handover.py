"""What grows with a history, passing from an absorbed conversation to the one that stays.

That is its passages, and the tables that declare `Reassign(gradually=True)`. The link itself moves
the first batch, which for most is all. A cursor keeps the rest for `IndexRepair`.
"""

from sqlalchemy import Connection, select, update

from gateway.store import cursors
from gateway.store.db import batches, schema
from gateway.store.db.rules import Reassign, find_rules
from gateway.store.search import index

_PREFIX = "handover:"  # The absorbed conversation's id follows. The value is that of the other.
_IS_HANDOVER = schema.cursors.c.name.startswith(_PREFIX)


def begin(sql: Connection, kept: int, other: int) -> None:
    on_its_way_to_other = update(schema.cursors).where(_IS_HANDOVER).filter_by(value=str(other))
    sql.execute(on_its_way_to_other.values(value=str(kept)))
    if _move_batch(sql, kept, other):
        cursors.put(sql, f"{_PREFIX}{other}", str(kept))


def next_batch(sql: Connection) -> bool:
    """Go on with a handover. False if none is under way."""
    # The lock keeps two workers from moving the same batch.
    found = sql.execute(select(schema.cursors).where(_IS_HANDOVER).limit(1).with_for_update())
    if (cursor := found.first()) is None:
        return False
    if not _move_batch(sql, int(cursor.value), int(cursor.name.removeprefix(_PREFIX))):
        cursors.put(sql, cursor.name, None)
    return True


def _move_batch(sql: Connection, kept: int, other: int) -> bool:
    """Move a batch of each kind, and say whether more may be left."""
    _hold_off_turns(sql, kept)
    is_more_left = index.move_batch(sql, kept, other)
    for table, rule in find_rules(schema.metadata, "link", Reassign):
        if rule.gradually:
            some = select(table.c.id).filter_by(conversation_id=other).limit(batches.MAX_ROWS)
            moved = sql.execute(
                update(table).where(table.c.id.in_(some)).values(conversation_id=kept)
            )
            is_more_left |= moved.rowcount == batches.MAX_ROWS
    return is_more_left


def _hold_off_turns(sql: Connection, conversation_id: int) -> None:
    """Lock the current session, as a turn's write does. Both number the conversation's passages."""
    current = select(schema.conversations.c.session_id).filter_by(id=conversation_id)
    session = select(schema.sessions.c.id).filter_by(id=current.scalar_subquery())
    sql.execute(session.with_for_update()).close()
