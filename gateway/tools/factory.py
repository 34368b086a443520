"""Which tools a conversation offers its model."""

import asyncio
import json
import logging
from functools import partial

from agent.clock import Clock
from agent.messages import Json
from agent.tools.files import ReadFile, file_tools, send_file_tool
from agent.tools.mcp import McpServer
from agent.tools.pins import pin_tool
from agent.tools.registry import Tool, ToolError, page_size
from agent.tools.session_search import session_search_tool
from gateway.access.approvals import Approvals
from gateway.access.gate import Gate
from gateway.delivery.sender import Delivery
from gateway.envelopes import Post
from gateway.store import standing
from gateway.store.db.database import Database
from gateway.store.standing import ChatChoices
from gateway.tools.reminders import reminder_tools
from gateway.tools.scope import ToolScope
from gateway.tools.shared import SharedTools

log = logging.getLogger(__name__)


class ToolFactory:
    """Makes a conversation's tools, each bound to its scope."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        delivery: Delivery,
        gate: Gate,
        approvals: Approvals,
        shared: SharedTools,
    ) -> None:
        self._database = database
        self._clock = clock
        self._delivery = delivery
        self._gate = gate
        self._approvals = approvals
        self._shared = shared
        self._storing_file = asyncio.Lock()

    @property
    def has_mcp_servers(self) -> bool:
        return bool(self._shared.servers)

    def basic_tools(self, scope: ToolScope, window: int) -> list[Tool]:
        """The tools that every conversation has."""
        size = page_size(window)
        return [
            session_search_tool(scope.transcript, size),
            *file_tools(scope.workspace, size),
            send_file_tool(scope.workspace, partial(self._send_file, scope)),
            pin_tool(scope.transcript, scope.pin),
            *reminder_tools(scope, self._database, self._clock),
            *self._shared.web(scope.workspace),
        ]

    async def all_tools(
        self, scope: ToolScope, window: int, choices: ChatChoices, refresh: bool = False
    ) -> list[Tool]:
        """The basic tools, the terminal if it is on in this chat, and the MCP servers' tools."""
        tools = self.basic_tools(scope, window)
        if choices.terminal:
            approve = partial(self.ask_owner, scope)
            tools.append(await self._shared.terminal(scope.workspace, approve))
        return tools + await self._mcp_tools(scope, json.loads(choices.mcp_tools or "{}"), refresh)

    async def _mcp_tools(self, scope: ToolScope, stored: Json, refresh: bool) -> list[Tool]:
        """Each server's tools as they were stored, since a change would start a new prefix.

        A server is asked only if nothing is stored for it, or with `refresh`.
        """

        async def list_tools(server: McpServer) -> list[Json]:
            known: list[Json] = stored.get(server.fingerprint, [])
            if known and not refresh:
                return known
            try:
                return await server.describe()
            except ToolError as error:
                log.warning("%s", error)
                return known

        servers = self._shared.servers
        lists = await asyncio.gather(*map(list_tools, servers))
        current = {server.fingerprint: each for server, each in zip(servers, lists, strict=True)}
        if current != stored:
            session = scope.transcript.session
            await standing.choose(self._database, session, "tools", json.dumps(current))
        approve = partial(self._ask, scope)
        return [
            server.tool(described, approve)
            for server in servers
            for described in current[server.fingerprint]
        ]

    async def ask_owner(self, scope: ToolScope, question: str) -> None:
        """Require approval for what reaches beyond the workspace. Only an owner can give it."""
        if await self._gate.role(scope.asker()) != "owner":
            raise ToolError("That needs an owner's approval, and only in an owner's own request.")
        await self._ask(scope, question)

    async def _ask(self, scope: ToolScope, question: str) -> None:
        asker = scope.asker()
        on_posted = partial(self._delivery.note_post, asker.chat)
        await self._approvals.require(scope.conversation_id, asker, question, on_posted)

    async def _send_file(self, scope: ToolScope, name: str, read: ReadFile) -> None:
        """Put a file in the outbox, once the chat's last one has gone.

        Files are stored one at a time, so that no two count on the same free space.
        """
        chat = scope.asker().chat
        limit = self._delivery.largest_upload(chat)
        await self._delivery.wait_for_files(chat)
        async with self._storing_file:
            data = await read()
            if not 0 < len(data) <= limit:
                raise ToolError(f"{name} has {len(data):,} bytes. A file here has 1 to {limit:,}.")
            if not await self._database.has_room_for(len(data)):
                raise ToolError(f"The server's disk is too full to send {name}. Tell the owner.")
            await self._delivery.post(chat, Post(name, data=data))
