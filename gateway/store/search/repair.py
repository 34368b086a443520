"""A damaged full-text index is set aside at once, and built again from the messages."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from sqlalchemy import Connection, select
from sqlalchemy.exc import DatabaseError

from agent.clock import Clock
from gateway.runtime.lanes import Lanes
from gateway.store import cursors
from gateway.store.db import dialects
from gateway.store.db.database import Database
from gateway.store.db.schema import passages
from gateway.store.search import index, remainders
from gateway.store.search.terms import query_terms

log = logging.getLogger(__name__)

T = TypeVar("T")

_SAMPLE = 20
# How FTS5 reports damage. It often does so at the commit, without naming itself.
_DAMAGE = ("SQLITE_ERROR", "SQLITE_CORRUPT", "SQLITE_CORRUPT_VTAB", "SQLITE_CONSTRAINT_PRIMARYKEY")


class IndexRepair:
    """Rebuilds the index in the background, a batch at a time. It goes on after a restart."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._lanes: Lanes[None] = Lanes(self._rebuild, clock)

    def resume(self) -> None:
        """Go on with a rebuild, if one has been begun."""
        self._lanes.wake(None)

    async def idle(self) -> None:
        await self._lanes.idle()

    async def cancel(self) -> None:
        await self._lanes.cancel()

    async def despite_damage(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do work that uses the index, and do it again without the index if that is damaged."""
        try:
            return await work()
        except DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", "") not in _DAMAGE:
                raise
            log.error("The search index is damaged (%s), and is being rebuilt.", error.orig)
        await self.rebuild()
        return await work()

    async def check(self) -> bool:
        """Whether it is sound. If not, it is rebuilt before this returns."""
        with suppress(DatabaseError):
            if await self._database.write(_is_sound):
                return True
        await self.rebuild()
        await self._lanes.idle()
        return False

    async def rebuild(self) -> None:
        await self._database.write(lambda sql: cursors.put(sql, index.REBUILDING, "0"))
        self.resume()

    async def _rebuild(self, _: None) -> None:
        while await self._database.write(_next_batch):
            pass  # Other writes get their turn between batches.
        await self.despite_damage(lambda: remainders.finish_all(self._database))


def _is_sound(sql: Connection) -> bool:
    """Whether the index works. One that has lost its contents passes the database's own check."""
    dialects.of(sql).check_index(sql)
    oldest = sql.execute(select(passages).order_by(passages.c.id).limit(_SAMPLE)).all()
    return all(
        index.find_passages(sql, range(passage, passage + 1), 1, terms)
        for passage, text in index.load_texts(sql, oldest)
        if (terms := list(query_terms(text)))
    )


def _next_batch(sql: Connection) -> bool:
    """Index the next passages again. False if no rebuild is under way."""
    if (reached := cursors.get(sql, index.REBUILDING)) is None:
        return False
    if reached == "0":
        dialects.of(sql).empty_index(sql)
    later = select(passages).where(passages.c.id > int(reached)).order_by(passages.c.id)
    batch = sql.execute(later.limit(index.BATCH_SIZE)).all()
    index.add_terms(sql, index.load_texts(sql, batch))
    cursors.put(
        sql, index.REBUILDING, str(batch[-1].id) if len(batch) == index.BATCH_SIZE else None
    )
    return True
