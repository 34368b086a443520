"""Writes that are prepared first, so that a command can commit them together with its reply."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from sqlalchemy import Connection, update

from agent.errors import ThreadkeepError
from gateway.envelopes import InboxItem, Post
from gateway.store import inbox
from gateway.store.db import schema
from gateway.store.db.database import Database, writes
from gateway.store.sessions import StaleSession

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Change(Generic[T]):
    """A write that has not been made yet. Once it is committed, `adopt` is given its result."""

    write: Callable[[Connection], T]
    adopt: Callable[[T], object] = lambda result: None  # It brings memory up to date.

    def or_raise(self, problem: str) -> "Change[T]":
        """The same change, which fails the whole transaction if its result is empty."""

        def write(sql: Connection) -> T:
            if not (result := self.write(sql)):
                raise ThreadkeepError(problem)
            return result

        return replace(self, write=write)


@dataclass(frozen=True)
class Effect:
    """A command's reply and its changes, which are committed in one transaction.

    With no reply, the changes are the first of two steps. The command then stays in the inbox,
    marked as `stored`, and is run again.
    """

    reply: str | None
    changes: Sequence[Change[Any]]
    afterwards: Callable[[], Awaitable[None]] | None = None  # Work that a crash may skip.


def deferred(
    write: Callable[Concatenate[Database, P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
) -> Change[T]:
    """Turn `await write(database, …)`, of a function that is marked `@writes`, into a `Change`."""
    plain = inspect.unwrap(write)
    return Change(lambda sql: plain(sql, *args, **kwargs))


def write_all(sql: Connection, changes: Sequence[Change[Any]]) -> list[Any]:
    return [change.write(sql) for change in changes]


commit = writes(write_all)


def acknowledge(item: InboxItem, *reply: str) -> Change[None]:
    """Close an item with that reply, or with none mark it as `stored`.

    If that has been done already, the transaction fails, so no effect is committed twice.
    """

    def write(sql: Connection) -> None:
        if reply:
            is_first = inbox.close_item(sql, item, list(map(Post, reply)))
        else:
            untouched = update(schema.inbox).filter_by(id=item.id, done=0, stored=0)
            is_first = bool(sql.execute(untouched.values(stored=1)).rowcount)
        if not is_first:
            raise StaleSession

    return Change(write)
