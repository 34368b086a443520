"""A compaction that one worker has prepared, for whichever runs the next turn."""

import json
from dataclasses import asdict, replace

from sqlalchemy import Connection

from agent.events import Compacted, Outcome
from agent.messages import Message
from gateway.store import cursors, usage
from gateway.store.db.database import reads, writes
from gateway.store.sessions import Session

_RETRY_SECONDS = 60


def _mark(snapshot: list[Message]) -> list[object]:
    return [
        [m["id"], len(m.get("content") or ""), "recalled" in m, "provider_data" in m]
        for m in snapshot
    ]


@writes
def save(
    sql: Connection,
    session: Session,
    snapshot: list[Message],
    outcome: Outcome,
    now: float,
    charges: list[usage.Charge],
) -> None:
    result = asdict(outcome) if isinstance(outcome, Compacted) else None
    retry_at = max(getattr(outcome, "retry_at", 0), now + _RETRY_SECONDS)
    draft = {"of": _mark(snapshot), "result": result, "retry_at": retry_at}
    cursors.put(sql, cursors.draft(session.conversation_id), json.dumps(draft))
    usage.add(sql, session, charges)


@reads
def load(
    sql: Connection, conversation_id: int, messages: list[Message]
) -> tuple[Compacted | None, float]:
    """The draft if it still serves, and when another may be tried if the last one failed."""
    draft = json.loads(cursors.get(sql, cursors.draft(conversation_id)) or "null")
    if not draft or draft["of"] != _mark(messages[: len(draft["of"])]):
        return None, 0
    if not draft["result"]:
        return None, draft["retry_at"]
    result = Compacted(**draft["result"])
    return replace(result, messages=result.messages + messages[len(draft["of"]) :]), 0
