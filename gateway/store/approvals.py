"""Questions that wait for a person's yes or no. A row is deleted as its answer is used."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select, update

from gateway.envelopes import CONSOLE, Incoming, Post
from gateway.store import inbox, outbox, waits
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import approvals


@dataclass(frozen=True)
class Question:
    """A request for approval, which the person answers by its code."""

    code: str
    expires_at: float


@writes
def ask(
    sql: Connection,
    conversation_id: int,
    call: str,
    of: Incoming,
    expires_at: float,
    prompt: Callable[[str], Post],
) -> Question:
    """Store a question to the sender of `of`, in place of any other in the conversation.

    The post that `prompt` makes of its code enters the outbox with it, so neither is ever alone.
    After a restart, the same call finds its question again.
    """
    own = select(approvals).filter_by(conversation_id=conversation_id, call=call)
    if row := sql.execute(own).first():
        if of.chat.platform == CONSOLE:  # A terminal has lost its last prompt.
            outbox.add(sql, of.chat, [prompt(row.code)])
        return Question(row.code, row.expires_at)
    _withdraw(sql, conversation_id)
    code = secrets.token_hex(4)
    question = {"code": code, "call": call, "expires_at": expires_at}
    person = {"identity": of.identity, "platform": of.chat.platform, "chat_id": of.chat.id}
    sql.execute(insert(approvals), {"conversation_id": conversation_id, **question, **person})
    outbox.add(sql, of.chat, [prompt(code)])
    return Question(code, expires_at)


@writes
def answer(sql: Connection, code: str, by: Incoming, granted: bool, now: float, reply: str) -> bool:
    """Record an answer together with the reply to it, and return whether it counts.

    Only the first does, from the person who was asked, in that chat and in time.
    """
    theirs = update(approvals).filter_by(
        code=code, granted=None, identity=by.identity, platform=by.chat.platform, chat_id=by.chat.id
    )
    unexpired = theirs.where(approvals.c.expires_at > now)
    if not sql.execute(unexpired.values(granted=int(granted))).rowcount:
        return False
    inbox.add(sql, by, [Post(reply, reply_to=by.reply_to)], done=True)
    return True


@reads
def verdict(sql: Connection, code: str) -> bool | None:
    """Whether the call was approved, or None while there is no answer."""
    granted = sql.scalar(select(approvals.c.granted).filter_by(code=code))
    return None if granted is None else bool(granted)


@reads
def answered(sql: Connection) -> list[str]:
    """The codes of the questions that have an answer."""
    return list(sql.scalars(select(approvals.c.code).where(approvals.c.granted.is_not(None))))


@writes
def use(sql: Connection, code: str) -> bool:
    """Delete a question, and return whether it was still there: an answer is used once."""
    taken = delete(approvals).filter_by(code=code).returning(approvals.c.conversation_id)
    conversation_id = sql.scalar(taken)
    if conversation_id:  # The time that the person took does not count against the turn.
        waits.mark_progress(sql, conversation_id, time.time())
    return bool(conversation_id)


@reads
def is_waiting(sql: Connection, conversation_id: int) -> bool:
    """Whether the conversation has a question whose answer has not been used."""
    return bool(sql.scalar(select(approvals.c.code).filter_by(conversation_id=conversation_id)))


def _withdraw(sql: Connection, conversation_id: int) -> None:
    sql.execute(delete(approvals).filter_by(conversation_id=conversation_id))


withdraw = writes(_withdraw)
