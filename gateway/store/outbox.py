"""The outbox: what has been written and is not yet sent."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from agent.redaction import hide_known
from gateway.envelopes import Chat, OutboxItem, Post
from gateway.store import previews
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import outbox
from gateway.store.payloads import as_text, read_post

BATCH = 3  # Posts that are read at once, without their files.

_ADD = insert(outbox)
_HAS_FILE = outbox.c.data.is_not(None)
_FIRST_FEW = (
    select(outbox.c.id, outbox.c.key, as_text(outbox.c.post), _HAS_FILE.label("has_file"))
    .add_columns(outbox.c.parts_sent, outbox.c.attempts)
    .where(outbox.c.platform == bindparam("platform"), outbox.c.chat_id == bindparam("id"))
    .order_by(outbox.c.id)
    .limit(BATCH)
)
_REMOVE = delete(outbox).filter_by(id=bindparam("row"))


def add(sql: Connection, chat: Chat, posts: Sequence[Post]) -> None:
    for each in posts:
        replaces = each.replaces and previews.hand_over(sql, chat, each.replaces)
        written = asdict(replace(each, text=hide_known(each.text), data=None, replaces=replaces))
        place = {"platform": chat.platform, "chat_id": chat.id, "key": secrets.token_hex(8)}
        sql.execute(_ADD, {**place, "post": written, "data": each.data})


post = writes(add)


@reads
def unsent(sql: Connection, chat: Chat) -> list[OutboxItem]:
    """The first posts that wait, and `BATCH` of them if there may be more."""
    return list(map(_to_item, sql.execute(_FIRST_FEW, vars(chat))))


def peek(sql: Connection, chat: Chat) -> list[OutboxItem] | None:
    """The chat's outbox, or None if it holds more than one turn's reply can."""
    found = sql.execute(_FIRST_FEW, vars(chat)).all()
    return list(map(_to_item, found)) if len(found) < BATCH else None


def _to_item(row: Row[Any]) -> OutboxItem:
    written = read_post(row.post, None)
    return OutboxItem(row.id, row.key, written, row.parts_sent, row.attempts, row.has_file)


@reads
def file_of(sql: Connection, item: OutboxItem) -> bytes | None:
    """The bytes of a post's file. None if the post has left the outbox."""
    data: bytes | None = sql.scalar(select(outbox.c.data).filter_by(id=item.id))
    return data


@reads
def has_file(sql: Connection, chat: Chat) -> bool:
    in_chat = select(outbox.c.id).filter_by(platform=chat.platform, chat_id=chat.id)
    return sql.scalar(in_chat.where(_HAS_FILE).limit(1)) is not None


@reads
def unsent_chats(sql: Connection, platforms: Collection[str]) -> list[Chat]:
    query = select(outbox.c.platform, outbox.c.chat_id).where(outbox.c.platform.in_(platforms))
    return [Chat(*row) for row in sql.execute(query.distinct())]


@writes
def set_attempts(sql: Connection, item: OutboxItem, attempts: int) -> None:
    sql.execute(update(outbox).filter_by(id=item.id).values(attempts=attempts))


def advance(sql: Connection, item: OutboxItem, parts_sent: int, parts: int) -> bool:
    """Record how many of a post's parts are dealt with. With the last, it leaves the outbox.

    Return whether it was still there. An erasure may have deleted it.
    """
    if parts_sent < parts:
        progress = update(outbox).filter_by(id=item.id).values(parts_sent=parts_sent)
        return bool(sql.execute(progress).rowcount)
    return bool(sql.execute(_REMOVE, {"row": item.id}).rowcount)


record_progress = writes(advance)


@reads
def has_unsent(sql: Connection, chat: Chat) -> bool:
    in_chat = select(outbox.c.id).filter_by(platform=chat.platform, chat_id=chat.id)
    return sql.scalar(in_chat.limit(1)) is not None
