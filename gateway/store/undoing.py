"""Taking back a compaction or an exchange. The messages stay stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from agent.messages import Message
from gateway.store import compactions, nodes, rows
from gateway.store.compactions import Compaction
from gateway.store.db.database import Database
from gateway.store.db.schema import messages


@dataclass(frozen=True)
class Undoing:
    """What is to be taken back, and the view that this gives."""

    view: list[Message]
    compactions: list[Compaction]  # The newest first.
    message_ids: set[int] = field(default_factory=set)  # Of originals.


async def last_compaction(
    database: Database, lineage_id: str, view: list[Message]
) -> Undoing | None:
    """What undoing the last compaction would do, or None if there is none to undo."""

    def plan(sql: Connection) -> Undoing | None:
        last = next(compactions.in_force(sql, lineage_id), None)
        return Undoing(_view_without(sql, last, view), [last]) if last else None

    return await database.read_in_thread(plan)


async def since(
    database: Database, lineage_id: str, view: list[Message], place: int, first_id: int
) -> Undoing:
    """What taking back the view from `place` on would do. Overheard talk stays.

    The exchange is every original from `first_id` on, since some may have left the view already.
    A summary that was written once it had begun may tell of it, so those compactions go too.
    """

    def plan(sql: Connection) -> Undoing:
        later = rows.originals(lineage_id=lineage_id).where(
            messages.c.id >= first_id,
            messages.c.origin.is_distinct_from("overheard"),
            ~rows.IS_UNDONE,
        )
        staying = {message["id"] for message in view[:place]}
        taken = set(sql.scalars(later.with_only_columns(messages.c.id))) - staying
        restored, undone = view, []
        for compaction in compactions.in_force(sql, lineage_id):
            if not taken or max(compaction.rows_before) < min(taken):
                break
            restored = _view_without(sql, compaction, restored)
            undone.append(compaction)
        return Undoing([m for m in restored if m["id"] not in taken], undone, taken)

    return await database.read_in_thread(plan)


def _view_without(
    sql: Connection, compaction: Compaction, view: Sequence[Message]
) -> list[Message]:
    """The view from before a compaction, less what has left since, and then what has come since."""
    kept = {message["id"] for message in rows.load(sql, compaction.rows_after)}
    gone = kept - {message["id"] for message in view}
    newest = max(*compaction.rows_before, *compaction.rows_after)
    before = [m for m in rows.load(sql, compaction.rows_before) if m["id"] not in gone]
    before = [m for m in before if m["id"] <= newest]  # A retry has moved any other to the end.
    return before + [message for message in view if message["id"] > newest]


def record(sql: Connection, lineage_id: str, undoing: Undoing, now: float) -> None:
    """Mark what has been taken back, so that no search, summary or node leads a model to it."""
    for compaction in undoing.compactions:
        compactions.mark_undone(sql, compaction, now)
    if undoing.message_ids:
        rows.hide(sql, undoing.message_ids, "undone")
        nodes.drop_from(sql, lineage_id, min(undoing.message_ids))
