"""What the tools of all conversations share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from agent.tools.addresses import AddressGuard
from agent.tools.mcp import McpServer
from agent.tools.registry import Approve, Tool
from agent.tools.sandbox import Sandbox, working_sandbox
from agent.tools.terminal import terminal_tool
from agent.tools.web import SearchService, fetch_tool, search_tool
from gateway.config.home import Config

NO_SANDBOX = "bubblewrap does not work here, so each command needs an owner's approval."


class SharedTools:
    """The web tools, the connections to MCP servers, and the sandbox."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.servers = [McpServer(*named) for named in config.settings.mcp_servers.items()]
        self._home = config.home.path
        self._terminal = config.settings.terminal
        self._sandbox: asyncio.Task[Sandbox | None] | None = None

    def web(self, workspace: Path) -> list[Tool]:
        """The web tools of the conversation that has this workspace."""
        return _web_tools(self._config, workspace) if self._config.settings.web.enabled else []

    async def sandbox(self) -> Sandbox | None:
        """The sandbox, if it works here. It is tried once, on first need."""
        if self._sandbox is None:
            trial = working_sandbox(self._home, self._terminal.network, self._terminal.readable)
            self._sandbox = asyncio.create_task(trial)
        return await asyncio.shield(self._sandbox)

    async def terminal(self, workspace: Path, approve: Approve) -> Tool:
        sandbox = await self.sandbox()
        return terminal_tool(workspace, sandbox, approve, self._terminal.timeout_seconds)


@asynccontextmanager
async def open_shared_tools(
    config: Config, say: Callable[[str], None]
) -> AsyncIterator[SharedTools]:
    shared = SharedTools(config)
    if config.settings.terminal.enabled:
        say(f"Terminal: on. {'It runs in bubblewrap.' if await shared.sandbox() else NO_SANDBOX}")
    try:
        yield shared
    finally:
        await asyncio.gather(*(server.close() for server in shared.servers))


def _web_tools(config: Config, workspace: Path) -> list[Tool]:
    web = config.settings.web
    tools = [fetch_tool(AddressGuard(web.allowed_private), owner=workspace)]
    if web.searxng_url:
        url = f"{web.searxng_url.rstrip('/').removesuffix('/search')}/search"
        tools.append(search_tool(SearchService("searxng", url)))
    elif key := config.keys.get("BRAVE_API_KEY"):
        tools.append(search_tool(SearchService("brave", web.brave_url, key)))
    return tools
