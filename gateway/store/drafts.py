"""A draft that one worker has written, kept for whichever runs the next turn."""

import json
from dataclasses import asdict

from sqlalchemy import Connection, delete

from agent.context.drafts import Draft
from agent.events import Compacted, Failed
from gateway.store import cursors, usage
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import set_aside
from gateway.store.sessions import Session

# A draft's writer may not save the session's state, so the back-off is kept with the draft.
_MIN_RETRY_SECONDS = 60


@writes
def save(
    sql: Connection, session: Session, draft: Draft, now: float, charges: list[usage.Charge]
) -> None:
    outcome = draft.outcome
    retry_at = outcome.retry_at if isinstance(outcome, Failed) else 0
    stored = {
        "of": draft.covers,
        "result": asdict(outcome) if isinstance(outcome, Compacted) else None,
        "retry_at": max(retry_at, now + _MIN_RETRY_SECONDS),
        "scale": draft.scale,
    }
    cursors.put(sql, cursors.draft_name(session.conversation_id), json.dumps(stored))
    usage.add(sql, session, charges)


def drop(sql: Connection, conversation_id: int) -> None:
    """The view has been replaced: forget its draft, and any job that failed to write one."""
    cursors.put(sql, cursors.draft_name(conversation_id), None)
    sql.execute(delete(set_aside).filter_by(queue="jobs", conversation_id=conversation_id))


@reads
def load(sql: Connection, conversation_id: int) -> Draft | None:
    stored = json.loads(cursors.get(sql, cursors.draft_name(conversation_id)) or "null")
    if not stored:
        return None
    if not stored["result"]:
        return Draft(stored["of"], Failed("the last try came to nothing", stored["retry_at"]))
    return Draft(stored["of"], Compacted(**stored["result"]), stored.get("scale"))
