"""Whether the daemon is doing its job: `/healthz`, `/metrics` and systemd's watchdog."""

import asyncio
import json
import logging
import os
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

from agent.redaction import redact
from gateway.config.values import host_and_port
from gateway.ops.queue_watch import measure_queues
from gateway.platforms.base import Platform
from gateway.runtime import metrics
from gateway.runtime.loop_lag import watch_loop_lag
from gateway.runtime.retries import describe
from gateway.runtime.tasks import background_tasks
from gateway.store.db.database import Database

log = logging.getLogger(__name__)

_REQUEST_TIMEOUT = 5
_CHECK_TIMEOUT = 2
_MAX_REQUEST_BYTES = 8_192


Check = Callable[[], Awaitable[dict[str, str]]]  # It returns what is wrong, by part.


class Health:
    """Collects the problems of the database, the platforms and further checks, and reports them."""

    def __init__(
        self,
        database: Database,
        platforms: Collection[Platform],
        address: str,
        checks: Collection[Check] = (),
    ) -> None:
        self._checks = list(checks)
        self.standing_by = False  # Another gateway has the platforms, so their silence is no fault.
        self._database = database
        self._platforms = platforms
        self._address = address
        self._given_up: dict[str, str] = {}  # Why, by platform.

    def add_check(self, check: Check) -> None:
        self._checks.append(check)

    def note_given_up(self, platform: str, reason: str) -> None:
        self._given_up[platform] = reason

    async def problems(self) -> dict[str, str]:
        """What is wrong, by part."""
        platforms = [] if self.standing_by else self._platforms
        found = {platform.name: platform.problem() for platform in platforms}
        found |= self._given_up
        for result in await asyncio.gather(*map(_run_check, self._checks)):
            found |= result
        if self._database.trouble:
            found["database"] = self._database.trouble
        return {part: redact(problem) for part, problem in found.items() if problem}

    @asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        """Serve the two pages, and keep systemd informed, for as long as the block runs."""
        async with AsyncExitStack() as stack:
            if self._address != "off":
                try:
                    server = await asyncio.start_server(
                        self._answer, *host_and_port(self._address), limit=_MAX_REQUEST_BYTES
                    )
                    stack.callback(server.close)
                except OSError as error:
                    log.warning("There is no /healthz: %s. Change `health.listen`.", error.strerror)
            tasks = background_tasks(self._feed_watchdog(), watch_loop_lag())
            await stack.enter_async_context(tasks)
            stack.callback(_notify_systemd, "STOPPING=1")
            _notify_systemd("READY=1")
            yield

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one HTTP request. Two fixed pages are not worth a web framework's memory."""
        with closing(writer), suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_REQUEST_TIMEOUT):
                method, path, *_ = (await reader.readuntil(b"\r\n\r\n")).decode().split()
                status, kind, body = await self._page(path.partition("?")[0])
                head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}"
                writer.write(f"{head}\r\nConnection: close\r\n\r\n".encode())
                if method != "HEAD":
                    writer.write(body)
                await writer.drain()

    async def _page(self, path: str) -> tuple[str, str, bytes]:
        """The status, content type and body for a path."""
        problems = await self.problems()
        if path == "/healthz":
            status = "503 Service Unavailable" if problems else "200 OK"
            body = json.dumps({"status": "failing" if problems else "ok", "problems": problems})
            return status, "application/json", body.encode()
        if path == "/metrics":
            with suppress(TimeoutError):  # Without the database, those keep their last values.
                await asyncio.wait_for(measure_queues(self._database), _CHECK_TIMEOUT)
            metrics.HEALTHY.set(0 if problems else 1)
            metrics.TASKS.set(len(asyncio.all_tasks()))
            text = await asyncio.to_thread(metrics.exposition)
            return "200 OK", "text/plain; version=0.0.4", text
        return "404 Not Found", "text/plain", b"There are /healthz and /metrics.\n"

    async def _feed_watchdog(self) -> None:
        """Ping systemd whatever the problems are. A restart cures only a stuck event loop."""
        while microseconds := int(os.environ.get("WATCHDOG_USEC") or 0):
            problems = await self.problems()
            status = "; ".join(f"{part}: {why}" for part, why in problems.items())
            _notify_systemd(f"WATCHDOG=1\nSTATUS={' '.join(status.split()) or 'ok'}")
            await asyncio.sleep(microseconds / 3e6)


async def _run_check(check: Check) -> dict[str, str]:
    """What a check finds. One that hangs or fails has found that."""
    try:
        return await asyncio.wait_for(check(), _CHECK_TIMEOUT)
    except TimeoutError:
        return {"database": f"a query has had no answer for {_CHECK_TIMEOUT} s"}
    except Exception as error:
        log.exception("A health check failed.")
        return {"health": f"a check failed with {describe(error)}"}


def _notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection, suppress(OSError):
            connection.sendto(state.encode(), re.sub("^@", "\0", address))
