"""A connection of its own to PostgreSQL, on which a process hears signals from the others."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import psycopg

from gateway.store.db.postgres import CONNECTION_OPTIONS
from gateway.store.jobs import CHANNEL, NEW_JOB, NEW_JOB_CHANNEL

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0

Listener = psycopg.AsyncConnection[Any]
Handlers = Mapping[str, Callable[..., None]]  # By kind of signal. Each is given its details.


@asynccontextmanager
async def open_listener(
    url: str, dead_after: float, for_jobs: bool = False
) -> AsyncIterator[Listener]:
    """A connection that the server drops, with any lock it holds, after that long a silence.

    With `for_jobs` it also hears of each new job.
    """
    connecting = psycopg.AsyncConnection.connect(url, autocommit=True, **CONNECTION_OPTIONS)
    async with await connecting as listener:
        await listener.execute(
            "SELECT set_config('idle_session_timeout', %s, false)", [f"{dead_after * 1_000:.0f}"]
        )
        await listener.execute(f"LISTEN {CHANNEL}")
        if for_jobs:
            await listener.execute(f"LISTEN {NEW_JOB_CHANNEL}")
        yield listener


async def receive(listener: Listener, dead_after: float, handlers: Handlers) -> None:
    """Pass each signal to the handler for its kind, if there is one, until the connection fails.

    It sends heartbeats, so a failure is noticed here before the server gives up on us.
    """
    while True:
        async for notice in listener.notifies(timeout=min(POLL_SECONDS, dead_after / 4)):
            kind, *details = json.loads(notice.payload) if notice.channel == CHANNEL else [NEW_JOB]
            if handle := handlers.get(kind):
                handle(*details)
        await asyncio.wait_for(listener.execute("SELECT 1"), dead_after / 2)


async def keep_reconnecting(work: Callable[[], Awaitable[None]]) -> None:
    """Do the work again and again, through the database's outages."""
    while True:
        try:
            await work()
        except (psycopg.Error, TimeoutError) as error:
            log.warning("The link to PostgreSQL failed (%s).", type(error).__name__)
        await asyncio.sleep(POLL_SECONDS)
