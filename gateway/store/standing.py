"""A conversation's pins, persona and time zone, a lineage's goal, and an audience's facts."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from agent.memory.facts import ExtractedFacts
from agent.messages import Message, Standing, replace_surrogates
from gateway.config.schema import Settings
from gateway.runtime.streaks import STREAKS
from gateway.store import rows, usage
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import conversations, messages, standing
from gateway.store.sessions import Session

MAX_UNREAD = 5_000  # An imported archive is not worth paying a model to read whole.

StandingKind = Literal[
    "pin", "goal", "persona", "timezone", "terminal", "tools", "fact", "forgotten"
]


_AUDIENCE = select(conversations.c.audience).filter_by(id=bindparam("conversation"))
_ERASURES = select(conversations.c.erasures).filter_by(id=bindparam("conversation"))
_OWN = select(standing.c.kind, standing.c.text).order_by(standing.c.id)
_OWN = _OWN.where(
    standing.c.scope.in_([bindparam("chat"), bindparam("lineage"), _AUDIENCE.scalar_subquery()])
)
_ZONE = select(standing.c.text).filter_by(kind="timezone", scope=bindparam("chat"))


def _scope(sql: Connection, session: Session, kind: StandingKind) -> str:
    """Whose a row of this kind is: the audience's, the lineage's or the conversation's."""
    if kind in ("fact", "forgotten"):
        return str(sql.scalar(_AUDIENCE, {"conversation": session.conversation_id}))
    return session.lineage_id if kind in ("goal", "tools") else str(session.conversation_id)


def _texts(sql: Connection, conversation_id: int, lineage_id: str) -> dict[str, list[str]]:
    """Everything that holds in that lineage, by kind, oldest first."""
    scopes = {"conversation": conversation_id, "chat": str(conversation_id), "lineage": lineage_id}
    texts = defaultdict(list)
    for kind, text in sql.execute(_OWN, scopes):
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
    """What holds in a conversation: what its people have chosen, or else the settings."""

    standing: Standing
    timezone: str
    terminal: bool
    mcp_tools: str  # As JSON: the tools that each server listed when it was last asked.


def choices(
    sql: Connection, conversation_id: int, lineage_id: str, settings: Settings
) -> ChatChoices:
    texts = _texts(sql, conversation_id, lineage_id)

    def one(kind: StandingKind) -> str:
        return "".join(texts[kind])

    return ChatChoices(
        standing=Standing(
            pins=texts["pin"],
            goal=one("goal"),
            persona=one("persona") or settings.chat.persona,
            facts=texts["fact"][::-1],
            forgotten=len(texts["forgotten"]),
        ),
        timezone=one("timezone") or settings.chat.timezone,
        terminal=one("terminal") == "on" if one("terminal") else settings.terminal.enabled,
        mcp_tools=one("tools"),
    )


@reads
def load(sql: Connection, session: Session, settings: Settings) -> ChatChoices:
    return choices(sql, session.conversation_id, session.lineage_id, settings)


@reads
def time_zone(sql: Connection, conversation_id: int) -> str | None:
    return next(iter(sql.scalars(_ZONE, {"chat": str(conversation_id)})), None)


@writes
def choose(sql: Connection, session: Session, kind: StandingKind, text: str) -> None:
    """Set a kind of which there is one at most. An empty text removes it."""
    old = _texts(sql, session.conversation_id, session.lineage_id)[kind]
    _change(sql, session, kind, add=[text] if text else [], remove=old)


@writes
def forget(sql: Connection, session: Session, facts: Sequence[str]) -> None:
    """Remove facts. A hash of each stays, which keeps it from being learnt again."""
    _change(sql, session, "fact", [], facts)
    _change(sql, session, "forgotten", list(map(_fingerprint, facts)))


@reads
def unread(sql: Connection, conversation_id: int) -> list[Message]:
    """What people and the assistant have said since facts were last extracted."""
    query = rows.originals(conversation_id=conversation_id).where(
        messages.c.id > read_through(sql, conversation_id),
        messages.c.role != "tool",
        ~rows.IS_UNDONE,
    )
    newest = query.order_by(None).order_by(messages.c.id.desc()).limit(MAX_UNREAD)
    return rows.decode_in_batches(sql, newest, rows.to_message)[::-1]


@writes
def learn(
    sql: Connection,
    session: Session,
    found: ExtractedFacts,
    last_id: int,
    charges: list[usage.Charge],
    erasures: int,
) -> bool:
    """Store what a reading found, how far it has read, and what it cost.

    `erasures` is their count from before it read the messages. If there has been another, only the
    cost is stored, and the result is False.
    """
    counted = _ERASURES.with_for_update(key_share=True)  # An erasure under way has to end first.
    is_current = sql.scalar(counted, {"conversation": session.conversation_id}) == erasures
    usage.add(sql, session, charges)
    if not is_current:
        return False
    forgotten = set(_texts(sql, session.conversation_id, session.lineage_id)["forgotten"])
    new = [fact for fact in found.new if _fingerprint(fact) not in forgotten]
    _change(sql, session, "fact", new, found.outdated)
    set_read_through(sql, session.conversation_id, last_id)
    STREAKS.note_done("facts")
    return True


@reads
def count_erasures(sql: Connection, conversation_id: int) -> int:
    return sql.scalar(_ERASURES, {"conversation": conversation_id}) or 0


def void_readings(sql: Connection, audience: str) -> None:
    """Keep the readings under way from storing facts. An erasure does this before deleting any."""
    theirs = update(conversations).filter_by(audience=audience)
    sql.execute(theirs.values(erasures=conversations.c.erasures + 1))


def read_through(sql: Connection, conversation_id: int) -> int:
    """The id of the last message that has been read for facts."""
    return sql.scalar(select(conversations.c.remembered_through).filter_by(id=conversation_id)) or 0


def set_read_through(sql: Connection, conversation_id: int, last_id: int) -> None:
    own = update(conversations).filter_by(id=conversation_id)
    sql.execute(own.values(remembered_through=last_id))


def _fingerprint(fact: str) -> str:
    return hashlib.sha256(replace_surrogates(fact).casefold().rstrip(".。").encode()).hexdigest()
