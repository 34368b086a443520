"""The tools that one conversation offers its model."""

import asyncio
import json
import logging
from functools import partial
from typing import TYPE_CHECKING

from agent.messages import Json
from agent.tools.files import file_tools, send_file_tool
from agent.tools.mcp import McpServer
from agent.tools.pins import pin_tool
from agent.tools.registry import Tool, ToolError, page_size
from agent.tools.session_search import session_search_tool
from agent.tools.terminal import terminal_tool
from gateway.envelopes import Post
from gateway.store import standing
from gateway.tools.reminders import reminder_tools

if TYPE_CHECKING:
    from gateway.conversation.conversation import Conversation

log = logging.getLogger(__name__)


class Toolset:
    def __init__(self, conversation: "Conversation") -> None:
        self._conversation = conversation
        self._services = conversation.services

    def usual(self, window: int) -> list[Tool]:
        conversation, size = self._conversation, page_size(window)
        return [
            session_search_tool(conversation.transcript, size),
            *file_tools(conversation.workspace, size),
            send_file_tool(conversation.workspace, self._send_file),
            pin_tool(conversation.transcript, conversation.pin),
            *reminder_tools(conversation),
            *self._services.shed.web,
        ]

    async def every(self, window: int, refresh: bool = False) -> list[Tool]:
        tools, choices = self.usual(window), await self._conversation.transcript.choices()
        if choices.terminal == "on":
            seconds = self._services.config.settings.terminal.timeout_seconds
            workspace, sandbox = self._conversation.workspace, await self._services.shed.sandbox()
            tools.append(terminal_tool(workspace, sandbox, self.owner_approves, seconds))
        return tools + await self._from_servers(json.loads(choices.tools or "{}"), refresh)

    async def _from_servers(self, stored: Json, refresh: bool) -> list[Tool]:
        """Their lists are stored, since a list that changed would start a new prefix."""
        database, session = self._conversation.database, self._conversation.transcript.session

        async def listing(server: McpServer) -> list[Json]:
            known: list[Json] = stored.get(server.fingerprint, [])
            try:
                return await server.describe() if refresh or not known else known
            except ToolError as error:
                log.warning("%s", error)
                return known

        servers = self._services.shed.servers
        listed = dict(zip(servers, await asyncio.gather(*map(listing, servers)), strict=True))
        if (current := {server.fingerprint: tools for server, tools in listed.items()}) != stored:
            await standing.choose(database, session, "tools", json.dumps(current))
        return [server.tool(each, self._approves) for server in servers for each in listed[server]]

    async def owner_approves(self, question: str) -> None:
        """For what reaches beyond the workspace, which a member cannot grant themselves."""
        if await self._services.gate.role(self._conversation.asker) != "owner":
            raise ToolError("That needs an owner's approval, and only in an owner's own request.")
        await self._approves(question)

    async def _approves(self, question: str) -> None:
        asker = self._conversation.asker
        post = partial(self._services.delivery.post, asker.chat)
        await self._services.approvals.require(self._conversation.id, asker, question, post)

    async def _send_file(self, name: str, data: bytes) -> None:
        chat, delivery = self._conversation.asker.chat, self._services.delivery
        if not 0 < len(data) <= (limit := delivery.platforms[chat.platform].largest_upload):
            raise ToolError(f"{name} has {len(data):,} bytes. A file here has 1 to {limit:,}.")
        await delivery.post(chat, Post(name, data=data))
