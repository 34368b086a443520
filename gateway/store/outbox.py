"""The outbox: what has been written and is not yet sent."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from agent.redaction import hide_known
from gateway.envelopes import Chat, OutboxItem, Post
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import outbox

_MAX_PEEKED = 2

_POST = TypeAdapter(Post)
_ADD = insert(outbox)
_UNSENT = select(outbox).filter_by(platform=bindparam("platform"), chat_id=bindparam("id"))
_UNSENT = _UNSENT.order_by(outbox.c.id)
_FIRST_FEW = _UNSENT.limit(_MAX_PEEKED + 1)
_REMOVE = delete(outbox).filter_by(id=bindparam("row"))


def add(sql: Connection, chat: Chat, posts: Sequence[Post]) -> None:
    for each in posts:
        written = asdict(replace(each, text=hide_known(each.text), data=None))
        place = {"platform": chat.platform, "chat_id": chat.id, "key": secrets.token_hex(8)}
        sql.execute(_ADD, {**place, "post": written, "data": each.data})


post = writes(add)


@reads
def unsent(sql: Connection, chat: Chat) -> list[OutboxItem]:
    return list(map(_to_item, sql.execute(_UNSENT, vars(chat))))


def peek(sql: Connection, chat: Chat) -> list[OutboxItem] | None:
    """The chat's outbox, or None if it holds more than one turn's reply can."""
    found = sql.execute(_FIRST_FEW, vars(chat)).all()
    return list(map(_to_item, found)) if len(found) <= _MAX_PEEKED else None


def _to_item(row: Row[Any]) -> OutboxItem:
    stored = _POST.validate_python(row.post | {"data": row.data})
    return OutboxItem(row.id, row.key, stored, row.parts_sent)


@reads
def unsent_chats(sql: Connection, platforms: Collection[str]) -> list[Chat]:
    query = select(outbox.c.platform, outbox.c.chat_id).where(outbox.c.platform.in_(platforms))
    return [Chat(*row) for row in sql.execute(query.distinct())]


@writes
def record_progress(sql: Connection, item: OutboxItem, parts_sent: int) -> None:
    sql.execute(update(outbox).filter_by(id=item.id).values(parts_sent=parts_sent))


@writes
def remove(sql: Connection, item: OutboxItem) -> None:
    sql.execute(_REMOVE, {"row": item.id})
