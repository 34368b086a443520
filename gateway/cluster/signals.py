"""A connection of its own to PostgreSQL, for hearing from other processes."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import psycopg

from gateway.store.db.postgres import CONNECTION
from gateway.store.jobs import CHANNEL

log = logging.getLogger(__name__)

BEAT_SECONDS = 1.0

Link = psycopg.AsyncConnection[Any]


@asynccontextmanager
async def linked(url: str, lapse: float) -> AsyncIterator[Link]:
    """The server drops it after `lapse` seconds of silence, and with it any lock that it holds."""
    async with await psycopg.AsyncConnection.connect(url, autocommit=True, **CONNECTION) as link:
        await link.execute(
            "SELECT set_config('idle_session_timeout', %s, false)", [f"{lapse * 1_000:.0f}"]
        )
        await link.execute(f"LISTEN {CHANNEL}")
        yield link


async def hear(link: Link, lapse: float, take: Callable[[list[Any]], None]) -> None:
    """Until the link fails, which we notice before the server gives up on us."""
    while True:
        async for heard in link.notifies(timeout=min(BEAT_SECONDS, lapse / 4)):
            take(json.loads(heard.payload))
        await asyncio.wait_for(link.execute("SELECT 1"), lapse / 2)


async def persistently(work: Callable[[], Awaitable[None]]) -> None:
    """Do it again and again, through the database's outages."""
    while True:
        try:
            await work()
        except (psycopg.Error, TimeoutError) as error:
            log.warning("The link to PostgreSQL failed (%s).", type(error).__name__)
        await asyncio.sleep(BEAT_SECONDS)
