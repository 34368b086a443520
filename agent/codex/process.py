"""One `codex app-server` process, and its line-delimited JSON-RPC."""

import asyncio
import itertools
import json
import logging
import os
import shlex
import signal
from collections import deque
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Self

from agent.messages import Json
from agent.providers.errors import ErrorKind, ProviderError
from agent.redaction import hide_known

log = logging.getLogger(__name__)

_MAX_LINE_BYTES = 64 * 2**20
_REQUEST_TIMEOUT = 60
_EXIT_TIMEOUT = 2
_DECLINED: dict[str, Json] = {
    "item/commandExecution/requestApproval": {"decision": "decline"},
    "item/fileChange/requestApproval": {"decision": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}


class CodexDied(ProviderError):
    """The process has ended, or has stopped answering."""

    def __init__(self, stderr_tail: str = "") -> None:
        super().__init__(ErrorKind.TRANSIENT, f"The Codex process stopped. {stderr_tail}".strip())


class CodexProcess:
    """A running process. It matches answers to our requests, and sorts all else by thread."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.alive = True
        self.queues: dict[str, asyncio.Queue[Json | None]] = {}  # By thread. None: it has died.
        self._process = process
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Json | None]] = {}
        self._stderr_tail: deque[str] = deque(maxlen=3)
        self._readers = asyncio.gather(self._read(), self._read_errors())

    @classmethod
    async def start(cls, command: str) -> Self:
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *shlex.split(command),
                "app-server",
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=_environment(),
                limit=_MAX_LINE_BYTES,
                start_new_session=True,  # Ctrl-C is ours to handle, and its children end with it.
            )
        except (OSError, ValueError) as error:
            raise ProviderError(
                ErrorKind.NOT_FOUND,
                f"`{command}` cannot be started ({error}). Install Codex, or set "
                "`model.codex_command` to where it is.",
            ) from error
        started = cls(process)
        client = {"name": "threadkeep", "title": "Threadkeep", "version": version("threadkeep")}
        try:
            await started.request(
                "initialize", clientInfo=client, capabilities={"experimentalApi": True}
            )
        except BaseException:
            await started.close()
            raise
        started.send(method="initialized")
        return started

    def send(self, **message: Any) -> None:
        if self.alive and self._process.stdin:
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def request_nowait(self, method: str, **params: Any) -> None:
        """Send a request whose answer nobody waits for."""
        self.send(id=next(self._ids), method=method, params=params)

    async def request(self, method: str, **params: Any) -> Json:
        number = next(self._ids)
        answer = None
        self._pending[number] = asyncio.get_running_loop().create_future()
        self.send(id=number, method=method, params=params)
        try:
            if self.alive:
                answer = await asyncio.wait_for(self._pending[number], _REQUEST_TIMEOUT)
        except TimeoutError:
            await self.close()
        finally:
            del self._pending[number]
        if answer is None:
            raise self.exit_error()
        if "error" in answer:
            raise ProviderError(
                ErrorKind.REFUSED,
                f"Codex answered: {answer['error'].get('message')}",
                quotes_server=True,
            )
        return dict(answer.get("result") or {})

    def exit_error(self) -> CodexDied:
        return CodexDied(" ".join(self._stderr_tail)[-300:])

    def decline(self, request: Json) -> None:
        """Say no to a request from Codex."""
        if result := _DECLINED.get(request["method"]):
            self.send(id=request["id"], result=result)
        else:
            self.send(id=request["id"], error={"code": -32601, "message": "not supported"})

    async def _read(self) -> None:
        try:
            while self._process.stdout and (line := await self._process.stdout.readline()):
                with suppress(json.JSONDecodeError):
                    self._route(json.loads(line))
        finally:
            self.alive = False
            self._kill()
            for waiting in self._pending.values():
                if not waiting.done():
                    waiting.set_result(None)
            for queue in self.queues.values():
                queue.put_nowait(None)

    def _route(self, message: Json) -> None:
        if "method" not in message:
            waiting = self._pending.get(message.get("id", 0))
            if waiting and not waiting.done():
                waiting.set_result(message)
        elif queue := self.queues.get((message.get("params") or {}).get("threadId", "")):
            queue.put_nowait(message)
        elif "id" in message:
            self.decline(message)

    async def _read_errors(self) -> None:
        while self._process.stderr and (chunk := await self._process.stderr.read(4_096)):
            self._stderr_tail.append(" ".join(chunk.decode(errors="replace").split()))

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    async def close(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()
        await asyncio.wait([self._readers], timeout=_EXIT_TIMEOUT)
        if self.alive:
            self._kill()
        await self._process.wait()


def _environment() -> dict[str, str]:
    """Our environment, without the secrets that are no business of Codex's."""
    return {
        name: value
        for name, value in os.environ.items()
        if name == "OPENAI_API_KEY" or name.lower().endswith("_proxy") or hide_known(value) == value
    }


class CodexSupervisor:
    """Keeps one process for all chats. It starts on first need, and again if it has died."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._process: CodexProcess | None = None
        self._starting = asyncio.Lock()

    async def process(self) -> CodexProcess:
        async with self._starting:
            if self._process and not self._process.alive:
                log.warning("%s It is being started again.", self._process.exit_error())
                await self.close()
            self._process = self._process or await CodexProcess.start(self._command)
            return self._process

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            await process.close()
