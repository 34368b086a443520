"""The lock by which the daemon and the terminal chat take turns in a linked conversation."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import AsyncFileLock, Timeout

from gateway.envelopes import CONSOLE, InboxItem, Post
from gateway.store import outbox
from gateway.store.db.database import Database

_NOTICE_AFTER_SECONDS = 30
_TERMINAL_IS_BUSY = (
    "This conversation is in mid-turn in the terminal chat, where /stop from here does not reach. "
    "I will answer when that turn ends, or when `threadkeep chat` is closed."
)
_DAEMON_IS_BUSY = "This conversation is in mid-turn in a linked chat. I will answer after that."


@asynccontextmanager
async def holding_turn_lock(
    file: Path, database: Database, waiting: Sequence[InboxItem]
) -> AsyncIterator[None]:
    """Hold the lock. If it is long in coming, tell the first chat that waits for an answer why.

    It is never taken from its holder, whose tools may still be running.
    """
    lock = AsyncFileLock(file)
    try:
        await lock.acquire(timeout=_NOTICE_AFTER_SECONDS)
    except Timeout:
        if chat := next((item.message.chat for item in waiting if item.message.addressed), None):
            notice = _DAEMON_IS_BUSY if chat.platform == CONSOLE else _TERMINAL_IS_BUSY
            await outbox.post(database, chat, [Post(notice)])  # The next poll sends it.
        await lock.acquire()
    try:
        yield
    finally:
        await lock.release()
