"""Storing another program's sessions. Doing it again adds only what is new."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, insert, select, update

from agent.messages import Message
from gateway.envelopes import Chat
from gateway.store import chats, rows
from gateway.store.db.database import writes
from gateway.store.db.schema import conversations, messages, sessions
from gateway.store.search import index
from gateway.store.sessions import supersede


@dataclass(frozen=True)
class ForeignRow:
    """A message as the other program stored it."""

    id: int  # Its id there, which we keep under the key "imported".
    message: Message
    active: int
    compacted: int
    copy_of: int | None = None  # The original's id there. Its compactions copy what they keep.

    @property
    def is_original(self) -> bool:
        return self.copy_of is None and self.message.get("origin") != "summary"


@dataclass(frozen=True)
class ForeignSession:
    """One of the other program's sessions, with its messages."""

    columns: dict[str, Any]  # Values for our `sessions` table.
    rows: list[ForeignRow]


@dataclass(frozen=True)
class ForeignLineage:
    """One of the other program's sessions with its rotations, oldest first, and their chat."""

    chat: Chat
    sessions: list[ForeignSession]


@dataclass(frozen=True)
class Added:
    """How much of a lineage was new."""

    sessions: int
    messages: int  # Originals only.


@writes
def add(sql: Connection, lineage: ForeignLineage, system: Message) -> Added:
    """Store what is new in a lineage.

    Its view follows the other program's until the chat has been continued here. From then on the
    view is ours, and new messages go straight to the archive.
    """
    conversation_id = chats.conversation_id(sql, lineage.chat)
    lineage_id = lineage.sessions[0].columns["id"]
    stored = sql.execute(
        select(messages).join(sessions).where(sessions.c.lineage_id == lineage_id)
    ).all()
    continued_here = any("imported" not in row.extra and row.role != "system" for row in stored)
    our_ids = {row.extra["imported"]: row.id for row in stored if "imported" in row.extra}
    already_imported = set(our_ids)
    new_sessions = 0
    new_messages = 0
    for session in lineage.sessions:
        if not _has_session(sql, session.columns["id"]):
            _add_session(sql, conversation_id, lineage_id, session, system)
            new_sessions += 1
        elif not continued_here:
            _copy_ending(sql, session)
        for row in session.rows:
            is_new = row.id not in already_imported
            if is_new:
                original_id = our_ids.get(row.copy_of)
                our_ids[row.id] = _add_row(sql, conversation_id, session, row, original_id)
                new_messages += row.is_original
            if not continued_here:
                flags = {"active": row.active, "compacted": row.compacted}
                sql.execute(update(messages).filter_by(id=our_ids[row.id]).values(flags))
            elif is_new:
                rows.archive(sql, our_ids[row.id])
    if not continued_here:
        _make_current(sql, conversation_id, lineage_id, lineage.sessions[-1])
    return Added(new_sessions, new_messages)


def _has_session(sql: Connection, session_id: str | None) -> bool:
    return bool(sql.scalar(select(sessions.c.id).filter_by(id=session_id)))


def _add_session(
    sql: Connection, conversation_id: int, lineage_id: str, session: ForeignSession, system: Message
) -> None:
    """Insert a session, which begins with our system prompt."""
    ours = {"conversation_id": conversation_id, "lineage_id": lineage_id, "writer": ""}
    columns = session.columns | ours
    if not _has_session(sql, session.columns["parent_session_id"]):
        columns["parent_session_id"] = None
    sql.execute(insert(sessions), columns)
    rows.add(sql, session.columns["id"], system, session.columns["started_at"])


def _copy_ending(sql: Connection, session: ForeignSession) -> None:
    """End a session that was imported earlier, if it has ended there."""
    if session.columns["end_reason"]:
        ending = {name: session.columns[name] for name in ("end_reason", "ended_at")}
        sql.execute(update(sessions).filter_by(id=session.columns["id"]).values(ending))


def _add_row(
    sql: Connection,
    conversation_id: int,
    session: ForeignSession,
    row: ForeignRow,
    original_id: int | None,
) -> int:
    """Insert a message, as a copy if it has an original, and return the id of its row."""
    message: Any = {**row.message, "imported": row.id}
    if original_id:
        message["id"] = original_id
    stored = rows.add(sql, session.columns["id"], message, 0)
    if row.is_original:
        index.add(sql, conversation_id, stored)
    active = select(messages.c.id).filter_by(session_id=session.columns["id"], active=1)
    return int(sql.scalars(active.order_by(messages.c.id.desc()).limit(1)).one())


def _make_current(
    sql: Connection, conversation_id: int, lineage_id: str, last: ForeignSession
) -> None:
    """Let the chat go on in `last`, the lineage's latest session.

    Nothing changes if that has ended, or if the current session has been spoken in here or belongs
    to a later lineage.
    """
    if last.columns["end_reason"]:
        return
    query = select(sessions).join(conversations, conversations.c.session_id == sessions.c.id)
    current = sql.execute(query.where(conversations.c.id == conversation_id)).first()
    if current:
        is_later = current.started_at > last.columns["started_at"]
        if (is_later and current.lineage_id != lineage_id) or _has_own_messages(sql, current.id):
            return
    session_id = last.columns["id"]
    sql.execute(update(conversations).filter_by(id=conversation_id).values(session_id=session_id))
    sql.execute(update(sessions).filter_by(id=session_id).values(state={}))
    supersede(sql, conversation_id)


def _has_own_messages(sql: Connection, session_id: str) -> bool:
    """Whether a session has messages that were not imported."""
    extras = select(messages.c.extra).filter_by(session_id=session_id)
    said = sql.scalars(extras.where(messages.c.role != "system")).all()
    return any("imported" not in extra for extra in said)
