"""What the tools of all conversations share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from agent.tools.addresses import AddressGuard
from agent.tools.mcp import McpServer
from agent.tools.registry import Tool
from agent.tools.sandbox import Sandbox, working_sandbox
from agent.tools.web import SearchService, fetch_tool, search_tool
from gateway.config.home import Config

NO_SANDBOX = "bubblewrap does not work here, so each command needs an owner's approval."


class SharedTools:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._sandbox: asyncio.Task[Sandbox | None] | None = None
        self.web = _web_tools(config) if config.settings.web.enabled else []
        self.servers = [McpServer(*named) for named in config.settings.mcp_servers.items()]

    async def sandbox(self) -> Sandbox | None:
        home, terminal = self._config.home.path, self._config.settings.terminal
        self._sandbox = self._sandbox or asyncio.create_task(
            working_sandbox(home, terminal.network, terminal.readable)
        )
        return await asyncio.shield(self._sandbox)


@asynccontextmanager
async def open_shared_tools(
    config: Config, say: Callable[[str], None]
) -> AsyncIterator[SharedTools]:
    shed = SharedTools(config)
    if config.settings.terminal.enabled:
        say(f"Terminal: on. {'It runs in bubblewrap.' if await shed.sandbox() else NO_SANDBOX}")
    try:
        yield shed
    finally:
        await asyncio.gather(*(server.close() for server in shed.servers))


def _web_tools(config: Config) -> list[Tool]:
    web, tools = (
        config.settings.web,
        [fetch_tool(AddressGuard(config.settings.web.allowed_private))],
    )
    if web.searxng_url:
        url = f"{web.searxng_url.rstrip('/').removesuffix('/search')}/search"
        tools.append(search_tool(SearchService("searxng", url)))
    elif key := config.keys.get("BRAVE_API_KEY"):
        tools.append(search_tool(SearchService("brave", web.brave_url, key)))
    return tools
