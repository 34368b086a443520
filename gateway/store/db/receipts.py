"""Receipts, which keep a retried write from taking effect twice on PostgreSQL.

If the connection is lost during a commit, only the server knows whether the commit went through.
So each write stamps a receipt inside its transaction, and its retry looks for that stamp.

A receipt is one row, which a process stamps again and again with rising serial numbers. It has as
many as it has had writes under way at once.
"""

import uuid
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

from sqlalchemy import Connection, text

T = TypeVar("T")

Commit = Callable[[Callable[[Connection], None]], Awaitable[None]]  # It retries until it has.

_STAMP_IF = """
INSERT INTO receipts (name, serial, at) SELECT :name, :serial, extract(epoch FROM now()) WHERE {}
ON CONFLICT (name) DO UPDATE SET serial = excluded.serial, at = excluded.at
WHERE receipts.serial < excluded.serial
"""
_STAMP = text(_STAMP_IF.format("true"))  # It waits for a commit that is still under way.
_STAMP_IF_CHANGED = text(_STAMP_IF.format("pg_current_xact_id_if_assigned() IS NOT NULL"))
_FORGET = text("DELETE FROM receipts WHERE at < extract(epoch FROM now() - interval '7 days')")


class Receipts:
    """One process's receipts."""

    def __init__(self) -> None:
        self._unused: list[str] = []
        self._serials = count(1)

    async def commit_once(self, transaction: Callable[[Connection], T], commit: Commit) -> T:
        """Commit a transaction, and return the result of the one try that took effect."""
        name = self._unused.pop() if self._unused else uuid.uuid4().hex
        receipt = {"name": name, "serial": next(self._serials)}
        results: list[T] = []  # One for each try that got as far as its commit.

        def stamped(sql: Connection) -> None:
            if results and not sql.execute(_STAMP, receipt).rowcount:
                return
            results.append(transaction(sql))
            sql.execute(_STAMP_IF_CHANGED, receipt)

        try:
            await commit(stamped)
        finally:
            self._unused.append(name)
        return results[-1]


def forget_old(sql: Connection) -> None:
    """Delete the receipts that ended processes have left."""
    sql.execute(_FORGET)
