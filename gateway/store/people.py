"""People who have been let in or have linked their identities, and one-time codes."""

import re
import secrets
from dataclasses import asdict, dataclass
from typing import Literal

from sqlalchemy import Connection, delete, insert, select, update

from agent.messages import replace_surrogates
from gateway.envelopes import Chat, Incoming
from gateway.store import chats
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import codes, people

Role = Literal["owner", "member"]
CodeKind = Literal["pair", "claim", "link", "erase"]

_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"  # None looks like another.
_CODE_LENGTH = 8


@dataclass(frozen=True)
class Person:
    """What is stored about someone under one of their identities."""

    identity: str  # A platform, a colon and an id there.
    role: Role | None = None  # Given by pairing or a claim, beside what the settings give.
    name: str = ""
    username: str | None = None


@dataclass(frozen=True)
class Code:
    """A one-time code, with whom it was issued to and where. A claim code names nobody."""

    code: str
    kind: CodeKind
    identity: str
    name: str
    chat_id: str
    expires_at: float

    @property
    def chat(self) -> Chat:
        return Chat(self.identity.partition(":")[0], self.chat_id)


_PERSON = select(people.c.identity, people.c.role, people.c.name, people.c.username)


def find_linked(sql: Connection, identity: str) -> list[Person]:
    """All identities of the person who has this one, itself included."""
    person = select(people.c.person).filter_by(identity=identity).scalar_subquery()
    found = [Person(*row) for row in sql.execute(_PERSON.where(people.c.person == person))]
    return found or [Person(identity)]


linked = reads(find_linked)


@reads
def everyone(sql: Connection) -> list[Person]:
    return [Person(*row) for row in sql.execute(_PERSON.order_by(people.c.identity))]


def _save(sql: Connection, /, identity: str, **values: object) -> None:
    """Set columns of an identity's row, which is added if need be."""
    change = update(people).filter_by(identity=identity).values(identity=identity, **values)
    if not sql.execute(change).rowcount:
        sql.execute(insert(people), {"identity": identity, "person": identity, **values})


save = writes(_save)


@writes
def hold_username(sql: Connection, identity: str, username: str) -> None:
    """Bind a username to an identity, unless one holds it already.

    A username can pass to someone else, so it counts only for whoever first came with it.
    """
    if not sql.scalar(select(people.c.identity).filter_by(username=username)):
        _save(sql, identity, username=username)


@writes
def revoke(sql: Connection, identity: str) -> None:
    """Take the role that pairing gave from all of the person's identities."""
    theirs = [person.identity for person in find_linked(sql, identity)]
    sql.execute(update(people).where(people.c.identity.in_(theirs)).values(role=None))


@writes
def link(sql: Connection, first: Code, second: Incoming) -> tuple[int, int]:
    """Make whoever got a link code and whoever sent it one person, with one conversation.

    Return the id of that conversation, and the id of the one that it has absorbed.
    """
    _save(sql, first.identity)
    person = sql.scalar(select(people.c.person).filter_by(identity=first.identity))
    for each in find_linked(sql, second.identity):
        _save(sql, each.identity, person=person)
    kept = chats.conversation_id(sql, first.chat)
    other = chats.conversation_id(sql, second.chat)
    chats.absorb(sql, kept, other)
    return kept, other


@writes
def issue(sql: Connection, kind: CodeKind, to: Incoming | None, now: float, seconds: float) -> str:
    """Issue a code that lasts `seconds`, in place of that person's last one of its kind."""
    letters = "".join(secrets.choice(_LETTERS) for _ in range(_CODE_LENGTH))
    code = Code(
        letters,
        kind,
        identity=to.identity if to else "",
        name=replace_surrogates(to.speaker) if to else "",
        chat_id=to.chat.id if to else "",
        expires_at=now + seconds,
    )
    sql.execute(delete(codes).where(codes.c.expires_at <= now))
    sql.execute(delete(codes).filter_by(kind=kind, identity=code.identity))
    sql.execute(insert(codes), asdict(code))
    return letters


@writes
def renew(sql: Connection, kind: CodeKind, identity: str, now: float, seconds: float) -> str | None:
    """Have that person's code of a kind last `seconds` from now, and return it, if it is valid."""
    valid = update(codes).filter_by(kind=kind, identity=identity).where(codes.c.expires_at > now)
    code: str | None = sql.scalar(valid.values(expires_at=now + seconds).returning(codes.c.code))
    return code


@reads
def pending(sql: Connection, kind: CodeKind, now: float) -> list[Code]:
    """The codes of a kind that are still valid, the first to expire first."""
    query = select(codes).filter_by(kind=kind).where(codes.c.expires_at > now)
    return [Code(*row) for row in sql.execute(query.order_by(codes.c.expires_at))]


def _find(sql: Connection, kind: CodeKind, typed: str, now: float) -> Code | None:
    """The valid code that was typed, whatever its case, spaces and dashes."""
    wanted = select(codes).filter_by(kind=kind, code=re.sub("[^A-Z0-9]", "", typed.upper()))
    row = sql.execute(wanted.where(codes.c.expires_at > now)).first()
    return Code(*row) if row else None


find = reads(_find)


@writes
def redeem(sql: Connection, kind: CodeKind, typed: str, now: float) -> Code | None:
    """Use up a code and return it. Of two who try at once, only one gets it."""
    found = _find(sql, kind, typed, now)
    used = found and sql.execute(delete(codes).filter_by(code=found.code)).rowcount
    return found if used else None
