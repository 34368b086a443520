"""Work on the whole full-text index: rebuilding it, and ridding it of erased words."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from sqlalchemy import ColumnElement, Connection, select
from sqlalchemy.exc import DatabaseError

from agent.clock import Clock
from gateway.runtime.lanes import Lanes
from gateway.store import cursors, handover
from gateway.store.db import batches, dialects
from gateway.store.db.database import Database, fence
from gateway.store.db.schema import passages
from gateway.store.search import index, remainders
from gateway.store.search.terms import query_terms

log = logging.getLogger(__name__)

T = TypeVar("T")

_SAMPLE = 20
# FTS5 bounds a step of a merge by what it writes, so it drops any run of removed words at one go.
# For more passages than this, the index is built again instead.
_MAX_PASSAGES_MERGED_AWAY = 5_000
# How FTS5 reports damage. It often does so at the commit, without naming itself.
_DAMAGE = ("SQLITE_ERROR", "SQLITE_CORRUPT", "SQLITE_CORRUPT_VTAB", "SQLITE_CONSTRAINT_PRIMARYKEY")


class IndexRepair:
    """Rebuilds the index and finishes links in the background, a batch at a time.

    It goes on after a restart. A damaged index is set aside at once.
    """

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._lanes: Lanes[None] = Lanes(self._catch_up, clock)

    def resume(self) -> None:
        """Go on with a rebuild, a handover or a remainder, if one has been begun."""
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

    async def forget(self, wanted: ColumnElement[bool]) -> None:
        """Take some messages out of the index, and leave none of their words in its pages."""
        await self.despite_damage(lambda: self._forget(wanted))

    async def _forget(self, wanted: ColumnElement[bool]) -> None:
        database = self._database
        await batches.write_until_done(database, lambda sql: remainders.drop(sql, wanted))
        await batches.write_until_done(database, handover.next_batch)  # It renumbers passages.
        found = await batches.find(database, index.SIZED_PASSAGES.where(wanted))
        are_many = sum(map(len, found)) > _MAX_PASSAGES_MERGED_AWAY
        await batches.write_each(database, found, index.discard if are_many else index.remove)
        must_empty = await batches.write(database, _begin_purge)
        await batches.write_until_done(database, _empty_some if must_empty else _purge_some)
        self.resume()

    async def _catch_up(self, _: None) -> None:
        fence.set(None)  # This outlasts the job that may have woken it.
        await batches.write_until_done(self._database, _rebuild_some)
        await self.despite_damage(
            lambda: batches.write_until_done(self._database, handover.next_batch)
        )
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


def _is_condemned(sql: Connection) -> bool:
    """Whether a rebuild has been ordered, and has yet to empty the index."""
    return cursors.get(sql, index.REBUILDING) == "0"


def _begin_purge(sql: Connection) -> bool:
    """Start a merge that drops removed words. True if the index is to be emptied instead."""
    if cursors.get(sql, index.STALE):
        cursors.put(sql, index.STALE, None)
        cursors.put(sql, index.REBUILDING, "0")
    if _is_condemned(sql):
        return True
    dialects.of(sql).begin_purge(sql)
    return False


def _purge_some(sql: Connection) -> bool:
    return _empty_some(sql) or dialects.of(sql).purge_some(sql)


def _empty_some(sql: Connection) -> bool:
    return _is_condemned(sql) and _rebuild_some(sql)


def _rebuild_some(sql: Connection) -> bool:
    """Empty some of the old index, or index the next passages. False if no rebuild is under way."""
    if (reached := cursors.get(sql, index.REBUILDING)) is None:
        return False
    if reached == "0" and not dialects.of(sql).empty_index(sql):
        return True
    ids = batches.first(sql, index.SIZED_PASSAGES.where(passages.c.id > int(reached)))
    index.add_terms(sql, index.load_texts(sql, index.load(sql, ids)))
    cursors.put(sql, index.REBUILDING, str(ids[-1]) if ids else None)
    return True
