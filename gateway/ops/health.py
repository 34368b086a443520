"""Whether the daemon is doing its job: `/healthz`, `/metrics` and systemd's watchdog."""

import asyncio
import json
import logging
import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field

from agent.redaction import redact
from gateway.config.values import host_and_port
from gateway.conversation.conversation import Services
from gateway.runtime import metrics
from gateway.store import inbox

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 5
_LONGEST_REQUEST = 8_192


@dataclass
class Health:
    services: Services
    ended: dict[str, str] = field(default_factory=dict)  # Platforms that have given up, and why.
    standing_by: bool = False

    def problems(self) -> dict[str, str]:
        platforms = {} if self.standing_by else self.services.delivery.platforms
        found = {name: platform.problem() for name, platform in platforms.items()}
        found |= {**self.ended, "database": self.services.storage.database.trouble}
        return {part: redact(problem) for part, problem in found.items() if problem}

    async def _page(self, path: str) -> tuple[str, str, bytes]:
        problems = self.problems()
        if path == "/healthz":
            body = json.dumps({"status": "failing" if problems else "ok", "problems": problems})
            return (
                "503 Service Unavailable" if problems else "200 OK",
                "application/json",
                body.encode(),
            )
        if path == "/metrics":
            unanswered, unsent = await inbox.sizes(self.services.storage.database)
            gauges = {
                "healthy": int(not problems),
                "unanswered_messages": unanswered,
                "unsent_replies": unsent,
            }
            text = await asyncio.to_thread(
                metrics.exposition, gauges | {"tasks": len(asyncio.all_tasks())}
            )
            return "200 OK", "text/plain; version=0.0.4", text
        return "404 Not Found", "text/plain", b"There are /healthz and /metrics.\n"

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Two fixed pages are not worth a web framework's memory."""
        with closing(writer), suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                method, path, *_ = (await reader.readuntil(b"\r\n\r\n")).decode().split()
                status, kind, body = await self._page(path.partition("?")[0])
                head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}"
                writer.write(
                    f"{head}\r\nConnection: close\r\n\r\n".encode() + body * (method != "HEAD")
                )
                await writer.drain()


@asynccontextmanager
async def reporting(health: Health) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if (address := health.services.config.settings.health.listen) != "off":
            try:
                server = await asyncio.start_server(
                    health.answer, *host_and_port(address), limit=_LONGEST_REQUEST
                )
                stack.callback(server.close)
            except OSError as error:
                log.warning("There is no /healthz: %s. Change `health.listen`.", error.strerror)
        stack.callback(asyncio.create_task(_reassure(health)).cancel)
        stack.callback(_tell_systemd, "STOPPING=1")
        _tell_systemd("READY=1")
        yield


async def _reassure(health: Health) -> None:
    """A restart cures a stuck event loop and no outage elsewhere, so only that silences this."""
    while microseconds := int(os.environ.get("WATCHDOG_USEC") or 0):
        status = "; ".join(f"{part}: {why}" for part, why in health.problems().items())
        _tell_systemd(f"WATCHDOG=1\nSTATUS={' '.join(status.split()) or 'ok'}")
        await asyncio.sleep(microseconds / 3e6)


def _tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, suppress(OSError):
            link.sendto(state.encode(), re.sub("^@", "\0", address))
