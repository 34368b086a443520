"""Reading back what was missed, since Discord keeps no queue for a bot that is away."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import discord

from agent.clock import Clock
from agent.messages import Json
from gateway.envelopes import RawUpdate
from gateway.platforms.base import Host, TryLater, Undeliverable
from gateway.platforms.discord.client import Client
from gateway.platforms.discord.errors import translate_errors
from gateway.platforms.raw_updates import field_at, id_at
from gateway.runtime.lanes import Lanes
from gateway.runtime.retries import Form, GaveUp, attempt

UNREAD = "UNREAD"  # The event under which a channel that cannot be read back is set aside.
MAX_LIVE_DELAY = 2  # How long a new message waits for its own channel's older ones.
_START_INTERVAL = 0.04  # Between two channels. Discord allows 50 calls a second in all.
_PAGE_SIZE = 100


class Backfill:
    """Fetches the messages after one id, in every channel and known private chat.

    Each channel is read by itself, so none holds up another. One that keeps failing while Discord
    works is set aside. The messages go to `on_message` in the form of live ones, with their server
    and, if `with_roles`, their author's roles.
    """

    def __init__(
        self,
        client: Client,
        host: Host,
        clock: Clock,
        after: int,
        with_roles: bool,
        on_message: Callable[[Json], None],
    ) -> None:
        self.is_complete = False
        self._client = client
        self._host = host
        self._clock = clock
        self._after = max(after, 1)
        self._with_roles = with_roles
        self._on_message = on_message
        self._reads = Lanes(self._read, clock)
        self._read_until: dict[int, int] = {}  # A message's id, by channel.
        self._waited_for: set[int] = set()
        self._members: dict[tuple[int, int], Any] = {}  # By server and user. None: they have left.

    async def run(self) -> None:
        await self._client.guilds_known.wait()
        for channel_id in self._active_channels():
            await self._start_in_turn(channel_id)
        unknown = []
        for user in await self._host.people("discord"):
            if stored := await self._client.private_chats.find(user, self._host):
                await self._start_in_turn(stored)
            else:
                unknown.append(user)
        for user in unknown:
            try:
                await self._retry("opening a private chat", partial(self._open_private_chat, user))
            except GaveUp as cause:
                await self._set_aside({"user": user, "after": self._after}, cause)
        await self._reads.idle()
        self.is_complete = True

    async def read_once(self, unread: Json) -> None:
        """Read a channel that was set aside. Any failure is raised."""
        with translate_errors():
            channel_id = id_at(unread, "channel_id")
            if not channel_id:
                channel_id = await self._client.private_chats.open(unread["user"], self._host)
            self._read_until[channel_id] = self._after
            await self._page(channel_id, id_at(unread, "guild_id"))

    async def cancel(self) -> None:
        await self._reads.cancel()

    async def wait_for(self, channel_id: int) -> None:
        """Read a channel at once, and wait a little for that. Only the first call for it waits."""
        if self.is_complete or channel_id in self._waited_for:
            return
        self._waited_for.add(channel_id)
        self._start(channel_id)
        await self._reads.wait_for(channel_id, MAX_LIVE_DELAY)

    def _active_channels(self) -> list[int]:
        return [
            channel.id
            for guild in self._client.guilds
            for channel in (*guild.channels, *guild.threads)
            if isinstance(channel, discord.TextChannel | discord.VoiceChannel | discord.Thread)
            and (channel.last_message_id or 0) > self._after
        ]

    async def _open_private_chat(self, user: str) -> None:
        await self._start_in_turn(await self._client.private_chats.open(user, self._host))

    async def _start_in_turn(self, channel_id: int) -> None:
        self._start(channel_id)
        await asyncio.sleep(_START_INTERVAL)

    def _start(self, channel_id: int) -> None:
        if channel_id not in self._read_until:
            self._read_until[channel_id] = self._after
            self._reads.wake(channel_id)

    async def _read(self, channel_id: int) -> None:
        guild = getattr(self._client.get_channel(channel_id), "guild", None)
        guild_id = guild.id if guild else 0
        read = partial(self._page, channel_id, guild_id)
        try:
            await self._retry(f"reading back channel {channel_id}", read)
        except GaveUp as cause:
            place = {"channel_id": channel_id, "guild_id": guild_id}
            await self._set_aside(place | {"after": self._read_until[channel_id]}, cause)

    async def _set_aside(self, unread: Json, cause: GaveUp) -> None:
        await self._host.set_aside(RawUpdate("discord", {"event": UNREAD, "data": unread}), cause)

    async def _retry(self, what: str, work: Form[None]) -> None:
        """Do some work through any outage. What Discord itself refuses is out of our reach."""

        async def unless_refused() -> None:
            with suppress(Undeliverable), translate_errors():
                await work()

        await attempt(f"Discord: {what}", [unless_refused], self._clock, probe=self._probe)

    async def _probe(self) -> bool:
        with suppress(TryLater, Undeliverable), translate_errors():
            await self._client.fetch_self()
            return True
        return False

    async def _page(self, channel_id: int, guild_id: int) -> None:
        """Page through a channel's history, from where any earlier try has got to."""
        while True:
            after = self._read_until[channel_id]
            page: list[Any] = await self._client.http.logs_from(channel_id, _PAGE_SIZE, after=after)
            for message in sorted(page, key=lambda each: id_at(each, "id")):
                extras = await self._describe_place(guild_id, message) if guild_id else {}
                self._on_message(message | extras)
                self._read_until[channel_id] = max(after, id_at(message, "id"))
            if len(page) < _PAGE_SIZE:
                return

    async def _describe_place(self, guild_id: int, message: Json) -> Json:
        """The fields that a live message in a server has, and one from history lacks."""
        fields: Json = {"guild_id": str(guild_id)}
        user_id = id_at(message, "author", "id")
        if self._with_roles and user_id and not field_at(message, "author", "bot"):
            member = await self._fetch_member(guild_id, user_id)
            fields |= {"member": member} if member else {}
        return fields

    async def _fetch_member(self, guild_id: int, user_id: int) -> Any:
        key = (guild_id, user_id)
        if key not in self._members:
            member = None
            with suppress(Undeliverable), translate_errors():
                member = await self._client.http.get_member(guild_id, user_id)
            self._members[key] = member
        return self._members[key]
