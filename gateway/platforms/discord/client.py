"""The connection. Discord keeps no queue for a bot that is away, so each begins by reading back."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import discord

from agent.clock import Clock
from gateway.config.platforms import DiscordSettings
from gateway.platforms.base import Host, MenuEntry, TryLater, Undeliverable
from gateway.platforms.discord.connector import RoutingConnector
from gateway.platforms.discord.errors import name_the_cause, translate_errors
from gateway.platforms.discord.messages import from_interaction, from_message

log = logging.getLogger(__name__)
logging.getLogger("discord.client").addFilter(name_the_cause)  # These log failed reconnections.
logging.getLogger("discord.shard").addFilter(name_the_cause)

_SECOND = 1_000 << 22  # In message ids, whose upper bits are a time in milliseconds.
_OVERLAP = 5 * _SECOND  # Ids from different channels are only roughly in order.
_CURSOR_STEP = 60 * _SECOND  # The cursor is stored only once it has moved this far.
_TEXT_OPTION = 3  # Discord's type for a slash command's argument that is a string.


class Client(discord.Client):
    """One connection to Discord, which queues arriving messages for `relay` to hand over.

    `heard_at` is when Discord last showed that the connection is alive.
    """

    def __init__(self, settings: DiscordSettings, clock: Clock, **options: Any) -> None:
        super().__init__(
            intents=discord.Intents(guilds=True, guild_messages=True, dm_messages=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            guild_ready_timeout=1,
            max_ratelimit_timeout=30,
            enable_debug_events=True,  # For the heartbeats' answers, which show that it is alive.
            **options,
        )
        self.heard_at = clock.now()
        self.host: Host | None = None
        self._settings = settings
        self._clock = clock
        self._arrivals: asyncio.Queue[discord.Message | None] = asyncio.Queue()  # None: a gap.
        self._guilds_known = asyncio.Event()

    async def login(self, token: str) -> None:
        self.http.connector = RoutingConnector()  # It needs a running event loop.
        await super().login(token)

    async def setup_hook(self) -> None:
        """Ask for the text of other people's messages only if the application may have it."""
        flags = self.application_flags
        may_listen = flags.gateway_message_content or flags.gateway_message_content_limited
        self._connection._intents.message_content = may_listen

    async def on_socket_raw_receive(self, frame: str) -> None:
        if self._guilds_known.is_set():  # Being greeted and thrown out again is not being alive.
            self.heard_at = self._clock.now()

    async def on_connect(self) -> None:
        self._guilds_known.clear()
        self._arrivals.put_nowait(None)

    async def on_ready(self) -> None:
        self.heard_at = self._clock.now()
        self._guilds_known.set()

    async def on_message(self, message: discord.Message) -> None:
        self._arrivals.put_nowait(message)

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        """Acknowledge a slash command or a button press, and then hand it over.

        It has to be answered within three seconds, so that comes first.
        """
        incoming = from_interaction(interaction)
        if not (self.host and incoming):
            return
        try:
            with translate_errors():
                await interaction.response.defer(thinking=True)
        except (TryLater, Undeliverable):
            incoming = replace(incoming, reply_to=None)
        if not await self.host.receive(incoming):
            with suppress(TryLater, Undeliverable), translate_errors():
                await interaction.followup.send("You do not have access to this bot here.")

    async def publish(self, menu: list[MenuEntry]) -> None:
        """Register the menu as slash commands."""
        try:
            with translate_errors():
                commands = list(map(_slash_command, menu))
                await self.http.bulk_upsert_global_commands(self.application_id or 0, commands)
        except (TryLater, Undeliverable) as problem:
            log.warning("Discord: the slash commands were not registered. %s", problem)

    async def relay(self, host: Host) -> None:
        """Hand over messages in order, and after each gap in the connection those that were missed.

        The cursor only moves past those that are stored.
        """
        self.host = host
        name = f"discord:{self.application_id}"
        cursor = int(await host.cursor(name) or 0)
        if not cursor:
            cursor = self._id_now()
            await host.set_cursor(name, str(cursor))
        while True:
            arrived = await self._arrivals.get()
            if arrived:
                read_until = arrived.id
                messages = [arrived]
            else:
                read_until = self._id_now()
                messages = await self._fetch_missed(host, cursor - _OVERLAP)
            for message in messages:
                if not (message.author.bot or message.is_system()):
                    await self._hand_over(message, host)
            if abs(read_until - cursor) > _CURSOR_STEP:
                cursor = read_until
                await host.set_cursor(name, str(cursor))

    async def _hand_over(self, message: discord.Message, host: Host) -> None:
        """Pass a message to the host. The first in a Discord thread quotes the thread's starter."""
        assert self.user
        if (
            message.guild
            and self._settings.allowed_roles
            and isinstance(message.author, discord.User)
        ):
            with suppress(Undeliverable), translate_errors():  # History comes without roles.
                message.author = await message.guild.fetch_member(message.author.id)
        channel = message.channel
        opened = f"discord-thread:{channel.id}"
        is_new = isinstance(channel, discord.Thread) and not await host.cursor(opened)
        starter = await self._fetch_starter(channel, message) if is_new else None
        incoming = from_message(message, self.user, starter)
        if incoming and await host.receive(incoming) and is_new:
            await host.set_cursor(opened, "seen")

    async def _fetch_starter(self, thread: Any, first: discord.Message) -> discord.Message | None:
        """The message that a Discord thread was opened on, unless that is `first` or is gone.

        It has the thread's id. In a forum it is inside the thread, and otherwise beside it.
        """
        if first.id == thread.id:
            return None
        for place in (thread.parent_id, thread.id):
            with suppress(TryLater, Undeliverable), translate_errors():
                return await self.get_partial_messageable(place).fetch_message(thread.id)
        return None

    def _id_now(self) -> int:
        """The id that a message sent at this moment would have."""
        return discord.utils.time_snowflake(datetime.fromtimestamp(self._clock.now(), UTC))

    async def _fetch_missed(self, host: Host, after: int) -> list[discord.Message]:
        """The messages after that id in every channel and known private chat, oldest first."""
        await self._guilds_known.wait()
        channels: list[discord.abc.Messageable] = [
            channel
            for guild in self.guilds
            for channel in (*guild.channels, *guild.threads)
            if isinstance(channel, discord.TextChannel | discord.VoiceChannel | discord.Thread)
            and (channel.last_message_id or 0) > after
        ]
        for user in await host.people("discord"):
            with suppress(Undeliverable), translate_errors():
                channels.append(await self.create_dm(discord.Object(int(user))))
        missed = []
        for channel in channels:
            with suppress(Undeliverable), translate_errors():
                history = channel.history(limit=None, after=discord.Object(max(after, 1)))
                missed += [message async for message in history]
        return sorted(missed, key=lambda message: message.id)


class ShardedClient(Client, discord.AutoShardedClient):
    """The client for a bot in so many servers that Discord demands several connections."""

    async def on_shard_ready(self, shard_id: int) -> None:
        await self.on_ready()
        self._arrivals.put_nowait(None)  # Its servers were not known at the last reading back.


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
