"""Reading a history of any length for an export, and how far that export has come."""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, select

from agent.messages import Message
from gateway.envelopes import InboxItem, Post
from gateway.store import cursors, outbox, rows
from gateway.store.db import batches
from gateway.store.db.database import Database, reads, writes
from gateway.store.db.schema import messages

TimedMessages = Sequence[tuple[float, Message]]


@dataclass(frozen=True)
class Chunk:
    """A batch of messages, as they are written to a file."""

    data: bytes
    last_id: int


async def read(
    database: Database,
    encode: Callable[[TimedMessages], bytes],
    after: int = 0,
    paced: bool = True,
    **session_columns: object,
) -> AsyncIterator[Chunk]:
    """Everything said in the sessions that have these values, after the message `after`.

    `encode` runs off the event loop. A process that serves no chat need not be `paced`.
    """

    def load(batch: batches.Batch, sql: Connection) -> Chunk:
        found = select(messages).where(messages.c.id.in_(list(batch))).order_by(messages.c.id)
        said = [row for row in sql.execute(found) if "standing" not in row.extra]
        return Chunk(encode([(row.created_at, rows.to_message(row)) for row in said]), batch[-1])

    originals = rows.originals(**session_columns).where(messages.c.id > after)
    sized = originals.with_only_columns(messages.c.id, batches.size_of(messages))
    for batch in await batches.find(database, sized):
        async with batches.paced(database) if paced else nullcontext():
            chunk = await database.read_in_thread(partial(load, batch))
        yield chunk


def _cursor_name(item: InboxItem) -> str:
    return f"export:{item.conversation_id}"


@reads
def progress(sql: Connection, item: InboxItem) -> tuple[int, int]:
    """How many parts earlier attempts at this command have posted, and their last message's id."""
    item_id, parts, last_id = json.loads(cursors.get(sql, _cursor_name(item)) or "[0, 0, 0]")
    return (parts, last_id) if item_id == item.id else (0, 0)


@writes
def post_part(sql: Connection, item: InboxItem, part: Post, number: int, last_id: int) -> None:
    """Put a part in the outbox, and record it in the same transaction."""
    outbox.add(sql, item.message.chat, [part])
    cursors.put(sql, _cursor_name(item), json.dumps([item.id, number, last_id]))
