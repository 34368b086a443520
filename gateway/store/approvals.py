"""Questions that wait for a person's yes or no. A row is deleted as its answer is used."""

import secrets
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select, update

from gateway.envelopes import Incoming
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import approvals


@dataclass(frozen=True)
class Question:
    code: str
    expires_at: float
    is_new: bool


@writes
def ask(
    sql: Connection, conversation_id: int, call: str, of: Incoming, expires_at: float
) -> Question:
    """After a restart, the same call finds its question again."""
    own = select(approvals).filter_by(conversation_id=conversation_id, call=call)
    if row := sql.execute(own).first():
        return Question(row.code, row.expires_at, is_new=False)
    _withdraw(sql, conversation_id)
    place = {"identity": of.identity, "platform": of.chat.platform, "chat_id": of.chat.id}
    about = {"conversation_id": conversation_id, "call": call, "expires_at": expires_at}
    sql.execute(insert(approvals), {"code": (code := secrets.token_hex(4)), **place, **about})
    return Question(code, expires_at, is_new=True)


@writes
def answer(sql: Connection, code: str, by: Incoming, granted: bool, now: float) -> bool:
    theirs = update(approvals).filter_by(
        code=code, granted=None, identity=by.identity, platform=by.chat.platform, chat_id=by.chat.id
    )
    return bool(
        sql.execute(
            theirs.where(approvals.c.expires_at > now).values(granted=int(granted))
        ).rowcount
    )


@reads
def verdict(sql: Connection, code: str) -> bool | None:
    granted = sql.scalar(select(approvals.c.granted).filter_by(code=code))
    return None if granted is None else bool(granted)


@writes
def use(sql: Connection, code: str) -> bool:
    return bool(sql.execute(delete(approvals).filter_by(code=code)).rowcount)


@reads
def is_waiting(sql: Connection, conversation_id: int) -> bool:
    return bool(sql.scalar(select(approvals.c.code).filter_by(conversation_id=conversation_id)))


def _withdraw(sql: Connection, conversation_id: int) -> None:
    sql.execute(delete(approvals).filter_by(conversation_id=conversation_id))


withdraw = writes(_withdraw)
