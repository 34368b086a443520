"""The connection, which queues what arrives without parsing it."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import discord
from discord.http import Route

from agent.messages import Json
from gateway.platforms.base import MenuEntry, TryLater, Undeliverable
from gateway.platforms.discord.connector import RoutingConnector
from gateway.platforms.discord.errors import name_the_cause, translate_errors
from gateway.platforms.discord.liveness import Liveness
from gateway.platforms.discord.messages import INTERACTION, MESSAGE
from gateway.platforms.discord.private_chats import PrivateChats

log = logging.getLogger(__name__)
logging.getLogger("discord.client").addFilter(name_the_cause)  # These log failed reconnections.
logging.getLogger("discord.shard").addFilter(name_the_cause)

GAP = "GAP"  # In place of an event: a new session has begun, so messages may have been missed.
GUILD_READY_TIMEOUT = 1  # The servers count as known once none has been announced for this long.
MAX_PAUSE = 30  # The library waits out a rate limit of up to this long, and raises a longer one.
_TEXT_OPTION = 3  # Discord's type for a slash command's argument that is a string.

Parser = Callable[[Any], None]


class _GlobalLimitOver(asyncio.Event):
    """The library's sign that no global rate limit is in force, changed to come back by itself.

    The call that meets such a limit clears it, waits, and sets it. If that call is cancelled
    meanwhile, every later one would wait for ever.
    """

    def __init__(self) -> None:
        super().__init__()
        self.set()

    def clear(self) -> None:
        super().clear()
        asyncio.get_running_loop().call_later(MAX_PAUSE, self.set)


class Client(discord.Client):
    """One connection to Discord. Messages and interactions go to `arrivals` as they were sent.

    The library parses each event as it reads it, and one that it cannot parse would end the
    connection. So those two are parsed later, and any other that fails is skipped.
    """

    def __init__(self, liveness: Liveness, **options: Any) -> None:
        super().__init__(
            intents=discord.Intents(guilds=True, guild_messages=True, dm_messages=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            guild_ready_timeout=GUILD_READY_TIMEOUT,
            max_ratelimit_timeout=MAX_PAUSE,
            enable_debug_events=True,  # For the heartbeats' answers, which show that it is alive.
            **options,
        )
        self.arrivals: asyncio.Queue[tuple[str, Json]] = asyncio.Queue()
        self.guilds_known = asyncio.Event()
        self.private_chats = PrivateChats(self)
        self._liveness = liveness
        parsers = self._connection.parsers
        for event, parse in parsers.items():
            if event in (MESSAGE, INTERACTION):
                parsers[event] = partial(self._queue, event)
            elif event == "READY":
                parsers[event] = partial(self._begin_session, parse)
            else:
                parsers[event] = partial(_parse_or_skip, event, parse)

    def _queue(self, event: str, data: Json) -> None:
        self.arrivals.put_nowait((event, data))

    def _begin_session(self, parse: Parser, ready: Json) -> None:
        parse(ready)
        self.guilds_known.clear()
        self._queue(GAP, {})
        shard, _ = ready.get("shard") or (0, 1)
        if shard == 0:
            self._liveness.sessions.note()

    async def login(self, token: str) -> None:
        self.http.connector = RoutingConnector()  # It needs a running event loop.
        await super().login(token)
        self.http._global_over = _GlobalLimitOver()

    async def setup_hook(self) -> None:
        """Ask for the text of other people's messages only if the application may have it."""
        flags = self.application_flags
        may_listen = flags.gateway_message_content or flags.gateway_message_content_limited
        self._connection._intents.message_content = may_listen

    async def on_socket_raw_receive(self, frame: str) -> None:
        if self.guilds_known.is_set():  # Being greeted and thrown out again is not being alive.
            self._liveness.note_alive()

    async def on_ready(self) -> None:
        self._liveness.note_alive()
        self.guilds_known.set()

    async def fetch_self(self) -> discord.ClientUser:
        """Ask Discord who the bot is."""
        data = await self.http.request(Route("GET", "/users/@me"))
        return discord.ClientUser(state=self._connection, data=data)

    async def publish(self, menu: list[MenuEntry]) -> None:
        """Register the menu as slash commands."""
        try:
            with translate_errors():
                commands = list(map(_slash_command, menu))
                await self.http.bulk_upsert_global_commands(self.application_id or 0, commands)
        except (TryLater, Undeliverable) as problem:
            log.warning("Discord: the slash commands were not registered. %s", problem)


class ShardedClient(Client, discord.AutoShardedClient):
    """The client for a bot in so many servers that Discord demands several connections."""

    async def on_shard_ready(self, shard_id: int) -> None:
        await self.on_ready()
        self._queue(GAP, {})  # Its servers were not known at the last backfill.


def _parse_or_skip(event: str, parse: Parser, data: Any) -> None:
    try:
        parse(data)
    except Exception:
        log.exception("Discord: skipped a %s event that could not be read.", event)


def _slash_command(entry: MenuEntry) -> Any:
    """A menu entry as Discord's definition of a slash command."""
    word = entry.argument.strip("<>[]")
    required = entry.argument.startswith("<")
    option = {
        "type": _TEXT_OPTION,
        "name": word,
        "description": f"The {word}",
        "required": required,
    }
    return {"name": entry.name, "description": entry.summary, "options": [option] if word else []}
