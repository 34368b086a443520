"""The outbox: what has been written and is not yet sent."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from agent.redaction import hide_known
from gateway.envelopes import Chat, OutboxItem, Post
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import outbox

_POST = TypeAdapter(Post)
_ADD = insert(outbox)
_UNSENT = select(outbox).filter_by(platform=bindparam("platform"), chat_id=bindparam("id"))
_UNSENT = _UNSENT.order_by(outbox.c.id)
_REMOVE = delete(outbox).filter_by(id=bindparam("row"))


def add(sql: Connection, chat: Chat, posts: Sequence[Post]) -> None:
    for each in posts:
        written = asdict(replace(each, text=hide_known(each.text), data=None))
        place = {"platform": chat.platform, "chat_id": chat.id, "key": secrets.token_hex(8)}
        sql.execute(_ADD, {**place, "post": written, "data": each.data})


post = writes(add)


@reads
def unsent(sql: Connection, chat: Chat) -> list[OutboxItem]:
    return [
        OutboxItem(
            row.id, row.key, _POST.validate_python(row.post | {"data": row.data}), row.parts_sent
        )
        for row in sql.execute(_UNSENT, vars(chat))
    ]


@reads
def unsent_chats(sql: Connection, platforms: Collection[str]) -> list[Chat]:
    query = select(outbox.c.platform, outbox.c.chat_id).where(outbox.c.platform.in_(platforms))
    return [Chat(*row) for row in sql.execute(query.distinct())]


@writes
def record_progress(sql: Connection, message: OutboxItem, parts_sent: int) -> None:
    sql.execute(update(outbox).filter_by(id=message.id).values(parts_sent=parts_sent))


@writes
def remove(sql: Connection, message: OutboxItem) -> None:
    sql.execute(_REMOVE, {"row": message.id})
