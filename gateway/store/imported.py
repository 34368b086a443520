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
    id: int
    message: Message
    active: int
    compacted: int
    copy_of: int | None = None  # A compaction there copies what it keeps.

    @property
    def is_original(self) -> bool:
        return self.copy_of is None and self.message.get("origin") != "summary"


@dataclass(frozen=True)
class ForeignSession:
    columns: dict[str, Any]
    rows: list[ForeignRow]


@dataclass(frozen=True)
class ForeignLineage:
    chat: Chat
    sessions: list[ForeignSession]


@writes
def add(sql: Connection, lineage: ForeignLineage, system: Message) -> tuple[int, int]:
    """Count the new sessions and messages. Once a chat has gone on here, its view is ours."""
    key, lineage_id = chats.conversation_id(sql, lineage.chat), lineage.sessions[0].columns["id"]
    stored = sql.execute(
        select(messages).join(sessions).where(sessions.c.lineage_id == lineage_id)
    ).all()
    known = {row.extra["imported"]: row for row in stored if "imported" in row.extra}
    gone_on = any("imported" not in row.extra and row.role != "system" for row in stored)
    ids = {theirs: row.id for theirs, row in known.items()}
    new_sessions = new_messages = 0
    for session in lineage.sessions:
        new_sessions += _save_session(sql, session, key, lineage_id, system, gone_on)
        for row in session.rows:
            flags = (
                {"active": 0, "compacted": 1}
                if gone_on
                else {"active": row.active, "compacted": row.compacted}
            )
            if row.id not in known:
                ids[row.id] = _add_row(sql, key, session, row, ids.get(row.copy_of))
                new_messages += row.is_original
            if not (row.id in known and gone_on):
                sql.execute(update(messages).filter_by(id=ids[row.id]).values(flags))
    if not gone_on:
        _make_current(sql, key, lineage_id, lineage.sessions[-1])
    return new_sessions, new_messages


def _save_session(
    sql: Connection,
    session: ForeignSession,
    key: int,
    lineage_id: str,
    system: Message,
    gone_on: bool,
) -> bool:
    columns = dict(session.columns)
    if sql.scalar(select(sessions.c.id).filter_by(id=columns["id"])):
        if not gone_on and columns["end_reason"]:
            ending = {name: columns[name] for name in ("end_reason", "ended_at")}
            sql.execute(update(sessions).filter_by(id=columns["id"]).values(ending))
        return False
    parent = select(sessions.c.id).filter_by(id=columns["parent_session_id"])
    columns |= {
        "parent_session_id": sql.scalar(parent),
        "conversation_id": key,
        "lineage_id": lineage_id,
    }
    sql.execute(insert(sessions), columns | {"writer": ""})
    rows.add(sql, columns["id"], system, columns["started_at"])
    return True


def _add_row(
    sql: Connection, key: int, session: ForeignSession, row: ForeignRow, original: int | None
) -> int:
    message: Any = {**row.message, "imported": row.id} | ({"id": original} if original else {})
    stored = rows.add(sql, session.columns["id"], message, 0)
    if row.is_original:
        index.add(sql, key, stored)
    newest = select(messages.c.id).filter_by(session_id=session.columns["id"], active=1)
    return int(sql.scalars(newest.order_by(messages.c.id.desc()).limit(1)).one())


def _make_current(sql: Connection, key: int, lineage_id: str, last: ForeignSession) -> None:
    """The chat goes on where it stood, unless it already has a session that began here."""
    pointed = select(sessions).join(conversations, conversations.c.session_id == sessions.c.id)
    now = sql.execute(pointed.where(conversations.c.id == key)).first()
    said = (
        select(messages.c.extra)
        .filter_by(session_id=now.id if now else "")
        .where(messages.c.role != "system")
    )
    ours = any("imported" not in extra for extra in sql.scalars(said))
    newer = not now or now.lineage_id == lineage_id or now.started_at <= last.columns["started_at"]
    if not (ours or last.columns["end_reason"]) and newer:
        sql.execute(update(conversations).filter_by(id=key).values(session_id=last.columns["id"]))
        sql.execute(update(sessions).filter_by(id=last.columns["id"]).values(state={}))
        supersede(sql, key)
