"""Sessions: starting, ending and rotating them."""

import uuid
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select, update

from agent.providers.tuning import Effort
from agent.session.state import SessionState
from gateway.store import cursors
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import conversations, sessions
from gateway.store.session_state import state_from_json, state_to_json

_CURRENT = (
    select(sessions, conversations.c.model, conversations.c.reasoning_effort)
    .select_from(conversations.outerjoin(sessions, conversations.c.session_id == sessions.c.id))
    .where(conversations.c.id == bindparam("conversation"))
)
_ADD = insert(sessions)
_CHANGE = update(sessions).filter_by(id=bindparam("session"))
_MAKE_CURRENT = update(conversations).filter_by(id=bindparam("conversation"))
_SAVE_STATE = update(sessions).filter_by(id=bindparam("session"), writer=bindparam("holder"))


@dataclass(frozen=True)
class Session:
    """A row of `sessions`: a stretch of a conversation with one view."""

    id: str
    conversation_id: int
    lineage_id: str
    parent_session_id: str | None = None
    title: str | None = None
    title_number: int = 1
    compactions: int = 0
    writer: str = field(default="", compare=False)


@dataclass(frozen=True)
class ModelChoice:
    """What /model and /reasoning have chosen for a conversation. None leaves it to the settings."""

    model: str | None = None
    reasoning_effort: Effort | None = None


NO_CHOICE = ModelChoice()


class StaleSession(Exception):
    """Someone else has opened or changed the session, so our copy of it is out of date."""


class LeaseLost(StaleSession):
    """The job has been given to another worker."""


def current(
    sql: Connection, conversation_id: int
) -> tuple[Session | None, SessionState, ModelChoice]:
    """The conversation's session if it has one, that session's state, and the chosen model."""
    row = sql.execute(_CURRENT, {"conversation": conversation_id}).one()
    choice = ModelChoice(row.model, row.reasoning_effort)
    if row.id is None:
        return None, SessionState(), choice
    return to_session(row), state_from_json(row.state), choice


def to_session(row: Row[Any]) -> Session:
    return Session(**{name: getattr(row, name) for name in Session.__dataclass_fields__})


def start(sql: Connection, conversation_id: int, now: float) -> Session:
    session_id = uuid.uuid4().hex
    return _open(sql, Session(session_id, conversation_id, session_id, writer=session_id), now)


def claim(sql: Connection, session: Session) -> Session:
    """Become the session's only writer. Any other copy is refused at its next write."""
    writer = uuid.uuid4().hex
    change(sql, session, writer=writer)
    return replace(session, writer=writer)


def save_state(sql: Connection, session: Session, state: SessionState) -> None:
    """Store the state, or raise `StaleSession` if the session is no longer ours."""
    ours = {"session": session.id, "holder": session.writer, "state": state_to_json(state)}
    if not sql.execute(_SAVE_STATE, ours).rowcount:
        raise StaleSession


def require_writer(sql: Connection, session: Session) -> None:
    """Raise `StaleSession` if the session is no longer ours."""
    ours = select(sessions.c.id).filter_by(id=session.id, writer=session.writer)
    if not sql.scalar(ours.with_for_update()):
        raise StaleSession


def supersede(sql: Connection, conversation_id: int) -> None:
    """Make every copy of the conversation in memory stale, and drop its stored draft."""
    sql.execute(update(sessions).filter_by(conversation_id=conversation_id).values(writer=""))
    cursors.put(sql, cursors.draft_name(conversation_id), None)


def rotate(sql: Connection, old: Session, now: float) -> Session:
    """End a session for compression, and start its child."""
    end(sql, old, "compression", now)
    child = replace(old, id=uuid.uuid4().hex, parent_session_id=old.id)
    if old.title:
        name = old.title
        if old.title_number > 1:
            name = name.removesuffix(f" #{old.title_number}")
        number = old.title_number + 1
        child = replace(child, title=f"{name} #{number}", title_number=number)
    return _open(sql, child, now)


def _open(sql: Connection, session: Session, now: float) -> Session:
    sql.execute(_ADD, {**vars(session), "started_at": now})
    sql.execute(_MAKE_CURRENT, {"conversation": session.conversation_id, "session_id": session.id})
    return session


def make_current(sql: Connection, session: Session) -> None:
    change(sql, session, ended_at=None, end_reason=None)
    sql.execute(_MAKE_CURRENT, {"conversation": session.conversation_id, "session_id": session.id})


def end(sql: Connection, session: Session, reason: str, now: float) -> None:
    change(sql, session, ended_at=now, end_reason=reason)


def change(sql: Connection, session: Session, **values: object) -> None:
    sql.execute(_CHANGE, {"session": session.id, **values})


@reads
def model_choice(sql: Connection, conversation_id: int) -> str | None:
    choice: str | None = sql.scalar(select(conversations.c.model).filter_by(id=conversation_id))
    return choice


@writes
def choose_model(sql: Connection, conversation_id: int, choice: ModelChoice) -> None:
    sql.execute(update(conversations).filter_by(id=conversation_id).values(vars(choice)))
