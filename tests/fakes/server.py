"""What the fakes share: a loopback listener, and waiting for something to happen."""

import asyncio

from aiohttp import web

from agent.clock import Clock


class Server:
    """The base of the fakes: an HTTP server on a free loopback port, open inside `async with`."""

    def __init__(self):
        self.app = web.Application(client_max_size=64 * 2**20)
        self.refused = []  # Requests that broke the contract, as opposed to scripted failures.

    async def __aenter__(self):
        self._runner = web.AppRunner(
            self.app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()


async def until(condition, seconds=45, pause=0.005):
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110 - the condition may lie in another process
            await asyncio.sleep(pause)


class FakeClock(Clock):
    """A clock on which sleeping moves the time on at once."""

    def __init__(self, start=1_800_000_000.0):
        self.time = start
        self.offset = 0  # How far the wall clock alone has been set.
        self.slept = []

    def now(self):
        return self.time + self.offset

    def monotonic(self):
        return self.time

    async def sleep(self, seconds):
        self.slept.append(seconds)
        self.time += seconds
        await asyncio.sleep(0)
