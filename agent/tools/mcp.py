"""Tools from MCP servers. A server is reached on first need, and again after it has failed."""

import asyncio
import json
import logging
import os
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TextIO, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from agent.http import explain_connection_error, mcp_client
from agent.messages import Json
from agent.redaction import redact
from agent.tools.registry import Approve, Tool, ToolError, ToolResult
from agent.tools.schemas import mend_parameters, safe_name

if TYPE_CHECKING:
    from mcp import Client

log = logging.getLogger(__name__)

T = TypeVar("T")

_CONNECT_TIMEOUT = 20
_MAX_LISTING_PAGES = 20


class McpSettings(BaseModel):
    """One entry of `mcp_servers`: a program to start, or an address to connect to."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = Field(default={}, repr=False)
    url: str | None = None
    headers: dict[str, str] = Field(default={}, repr=False)
    approve: bool = False  # Whether each call needs the user's approval.
    timeout_seconds: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _require_command_or_url(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either a `command` or a `url`")
        return self


class McpServer:
    """The connection to one MCP server, and the source of its tools."""

    def __init__(self, name: str, settings: McpSettings) -> None:
        self.name = name
        self._settings = settings
        self._holder: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client] | None = None

    @property
    def fingerprint(self) -> str:
        """Its name and a checksum of its settings, to tell when a stored listing is stale."""
        return f"{self.name} {zlib.crc32(repr(self._settings).encode())}"

    async def describe(self) -> list[Json]:
        """List the server's tools as they are now, in a form that can be stored."""

        async def every_page(client: "Client") -> list[Json]:
            found = []
            cursor = None
            for _ in range(_MAX_LISTING_PAGES):
                page = await client.list_tools(cursor=cursor, cache_mode="bypass")
                found += [
                    each.model_dump(include={"name", "description", "input_schema", "annotations"})
                    for each in page.tools
                ]
                cursor = page.next_cursor
                if not cursor:
                    break
            return found

        return await self._with_client(every_page)

    def tool(self, described: Json, approve: Approve) -> Tool:
        """Build a tool from one entry of `describe`. Nothing connects until it is called."""
        remote_name = described["name"]

        async def run(arguments: Json) -> ToolResult:
            if self._settings.approve:
                shown = json.dumps(arguments, ensure_ascii=False)
                await approve(f"Call {remote_name} on {self.name}?\n{shown}")
            result = await self._with_client(
                lambda client: client.call_tool(remote_name, arguments)
            )
            parts = [_text_of_part(part.model_dump()) for part in result.content]
            text = "\n".join(parts) or json.dumps(result.structured_content, ensure_ascii=False)
            ending = "failed" if result.is_error else "ok"
            return ToolResult(text, f"{self.name} {remote_name}: {ending}", result.is_error)

        schema = {
            "name": safe_name(f"mcp_{self.name}_{remote_name}"),
            "description": described["description"] or remote_name,
            "parameters": {"properties": {}, **described["input_schema"]},
        }
        reads = (described["annotations"] or {}).get("read_only_hint")
        return Tool(schema, run, read_only=bool(reads) and not self._settings.approve)

    async def _with_client(self, action: Callable[["Client"], Awaitable[T]]) -> T:
        """Run an action on the client, connecting first if need be. A failure is a `ToolError`.

        Any failure but the protocol's own error closes the connection, so that the next use opens a
        new one.
        """
        holder = None
        try:
            if not (self._holder and self._client) or self._holder.done():
                self._client = asyncio.get_running_loop().create_future()
                self._holder = asyncio.create_task(self._hold_connection(self._client))
            holder = self._holder
            client = await asyncio.wait_for(asyncio.shield(self._client), _CONNECT_TIMEOUT)
            return await asyncio.wait_for(action(client), self._settings.timeout_seconds)
        except ImportError:
            raise ToolError("MCP needs the `mcp` extra: pip install '.[mcp]' in a clone.") from None
        except Exception as error:  # The SDK has many kinds, and wraps some in groups.
            if holder is self._holder and type(error).__name__ != "MCPError":
                await self.close()
            raise ToolError(
                f"The MCP server {self.name} failed: {_describe_error(error)}"
            ) from error

    async def _hold_connection(self, ready: "asyncio.Future[Client]") -> None:
        """Connect, hand the client to `ready`, and stay connected until cancelled.

        The SDK's connections have to be opened and closed by one task.
        """
        try:
            async with self._connect() as client:
                ready.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            log.warning("The MCP server %s failed: %s", self.name, _describe_error(error))
            if not ready.done():
                ready.set_exception(error)

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator["Client"]:
        """Open a client over HTTP, or over the pipes of a program that it starts."""
        await asyncio.to_thread(__import__, "mcp")  # It takes seconds.
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        settings = self._settings
        async with AsyncExitStack() as stack:
            transport: Any
            if settings.url:
                http = mcp_client(headers=settings.headers, timeout=settings.timeout_seconds)
                transport = streamable_http_client(
                    settings.url, http_client=await stack.enter_async_context(http)
                )
            else:
                program = StdioServerParameters(
                    command=settings.command or "", args=settings.args, env=settings.env
                )
                transport = stdio_client(program, stack.enter_context(_open_devnull()))
            yield await stack.enter_async_context(Client(transport, middleware=[_mend_listing]))

    async def close(self) -> None:
        holder = self._holder
        self._holder = None
        if holder:
            holder.cancel()
            await asyncio.gather(holder, return_exceptions=True)


async def _mend_listing(message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
    """Middleware that mends listed schemas before the SDK sees them.

    It would refuse all of a server's tools over one. Schemas of results are dropped, being unused.
    """
    result = await call_next(message)
    if message.method == "tools/list":
        for listed in result.get("tools", []):
            listed["inputSchema"] = mend_parameters(listed.get("inputSchema"))
            listed.pop("outputSchema", None)
    return result


def _open_devnull() -> TextIO:
    """A file that discards a server's own log, which may hold its secrets."""
    return Path(os.devnull).open("w")


def _describe_error(error: BaseException) -> str:
    """The first underlying error as a short text without secrets."""
    if explained := explain_connection_error(error):
        return explained
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return redact(str(error) or type(error).__name__)[:300]


def _text_of_part(part: Json) -> str:
    """The text of one part of a result, or else its address, or else its type."""
    return str(
        part.get("text")
        or part.get("resource", {}).get("text")
        or part.get("uri")
        or f"[{part['type']}]"
    )
