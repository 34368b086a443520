"""The connections to model servers, which all chats share."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

import httpx

from agent.http import async_client

_POOL_SIZE = 8
_MAX_CONNECTIONS = 512
_MAX_CONNECTIONS_WITHOUT_SYSCONF = 128


class _ConnectionPools:
    """One event loop's HTTP clients, each a small pool, under one limit on connections.

    httpx looks at all of a pool's connections for each request, so small pools are faster.
    """

    def __init__(self) -> None:
        self.busy: dict[httpx.AsyncClient, int] = {}  # Requests in flight, by client.
        self.slots = asyncio.Semaphore(_connection_limit())

    def pick_client(self) -> httpx.AsyncClient:
        """The first client that has room, or a new one."""
        client = next((each for each, count in self.busy.items() if count < _POOL_SIZE), None)
        return client or async_client()


_pools: WeakKeyDictionary[asyncio.AbstractEventLoop, _ConnectionPools] = WeakKeyDictionary()


def _connection_limit() -> int:
    """How many requests may be in flight: at most half of the files that may be open."""
    if not hasattr(os, "sysconf"):
        return _MAX_CONNECTIONS_WITHOUT_SYSCONF
    return min(os.sysconf("SC_OPEN_MAX") // 2, _MAX_CONNECTIONS)


@asynccontextmanager
async def borrow_client() -> AsyncIterator[httpx.AsyncClient]:
    """Wait for a free slot, and lend a client for one request."""
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _pools[loop] = _ConnectionPools()
    pools = _pools[loop]
    async with pools.slots:
        client = pools.pick_client()
        pools.busy[client] = pools.busy.get(client, 0) + 1
        try:
            yield client
        finally:
            pools.busy[client] -= 1


async def close_connections() -> None:
    """Close the running event loop's connections to model servers."""
    if pools := _pools.pop(asyncio.get_running_loop(), None):
        for client in pools.busy:
            await client.aclose()
