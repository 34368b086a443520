"""A conversation's pins, persona and time zone, a thread's goal, and an audience's facts."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from agent.memory.facts import ExtractedFacts
from agent.messages import Message, Standing, replace_surrogates
from gateway.store import rows, usage
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import conversations, messages, standing
from gateway.store.sessions import Session

_MOST_UNREAD = 5_000  # An imported archive is not worth paying a model to read whole.

StandingKind = Literal[
    "pin", "goal", "persona", "timezone", "terminal", "tools", "fact", "forgotten"
]


_AUDIENCE = select(conversations.c.audience).filter_by(id=bindparam("conversation"))
_OWN = select(standing.c.kind, standing.c.text).order_by(standing.c.id)
_OWN = _OWN.where(
    standing.c.scope.in_([bindparam("chat"), bindparam("thread"), _AUDIENCE.scalar_subquery()])
)
_ZONE = select(standing.c.text).filter_by(kind="timezone", scope=bindparam("chat"))


def _scope(sql: Connection, session: Session, kind: StandingKind) -> str:
    if kind in ("fact", "forgotten"):
        return str(sql.scalar(_AUDIENCE, {"conversation": session.conversation_id}))
    return session.lineage_id if kind in ("goal", "tools") else str(session.conversation_id)


def _texts(sql: Connection, session: Session) -> dict[str, list[str]]:
    key, texts = session.conversation_id, defaultdict(list)
    for kind, text in sql.execute(
        _OWN, {"conversation": key, "chat": str(key), "thread": session.lineage_id}
    ):
        texts[kind].append(text)
    return texts


def _change(
    sql: Connection,
    session: Session,
    kind: StandingKind,
    add: Sequence[str],
    remove: Collection[str] = (),
) -> None:
    place = {"kind": kind, "scope": _scope(sql, session, kind)}
    sql.execute(delete(standing).filter_by(**place).where(standing.c.text.in_(remove)))
    present = set(sql.scalars(select(standing.c.text).filter_by(**place)))
    for text in dict.fromkeys(map(replace_surrogates, add)):
        if text not in present:
            sql.execute(insert(standing), {**place, "text": text})


change = writes(_change)


@dataclass(frozen=True)
class ChatChoices:
    standing: Standing
    timezone: str
    terminal: str
    tools: str


@reads
def load(sql: Connection, session: Session) -> ChatChoices:
    texts = _texts(sql, session)
    told = Standing(
        pins=texts["pin"],
        goal="".join(texts["goal"]),
        persona="".join(texts["persona"]),
        facts=texts["fact"][::-1],
        forgotten=len(texts["forgotten"]),
    )
    return ChatChoices(told, *("".join(texts[kind]) for kind in ("timezone", "terminal", "tools")))


@reads
def time_zone(sql: Connection, conversation_id: int) -> str | None:
    return next(iter(sql.scalars(_ZONE, {"chat": str(conversation_id)})), None)


@writes
def choose(sql: Connection, session: Session, kind: StandingKind, text: str) -> None:
    """For the kinds of which there is one at most."""
    _change(sql, session, kind, [text] if text else [], _texts(sql, session)[kind])


@writes
def forget(sql: Connection, session: Session, facts: Sequence[str]) -> None:
    """Only a hash stays, which keeps the fact from being learnt again."""
    _change(sql, session, "fact", [], facts)
    _change(sql, session, "forgotten", list(map(_fingerprint, facts)))


@reads
def unread(sql: Connection, conversation_id: int) -> list[Message]:
    """What people and the assistant have said since facts were last extracted."""
    read = select(conversations.c.remembered_through).filter_by(id=conversation_id)
    query = rows.originals(conversation_id=conversation_id).where(
        messages.c.id > read.scalar_subquery(), messages.c.role != "tool"
    )
    newest = query.order_by(None).order_by(messages.c.id.desc()).limit(_MOST_UNREAD)
    return list(map(rows.to_message, sql.execute(newest)))[::-1]


@writes
def learn(
    sql: Connection,
    session: Session,
    found: ExtractedFacts,
    through: int,
    calls: list[usage.Charge],
) -> None:
    forgotten = set(_texts(sql, session)["forgotten"])
    new = [fact for fact in found.new if _fingerprint(fact) not in forgotten]
    _change(sql, session, "fact", new, found.outdated)
    own = update(conversations).filter_by(id=session.conversation_id)
    sql.execute(own.values(remembered_through=through))
    usage.add(sql, session, calls)


def _fingerprint(fact: str) -> str:
    return hashlib.sha256(replace_surrogates(fact).casefold().rstrip(".。").encode()).hexdigest()
