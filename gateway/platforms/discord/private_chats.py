"""The ids of private chats. They are stored, as Discord strictly limits asking for one."""

import discord

from gateway.platforms.base import Host


class PrivateChats:
    """The channel that one bot shares with each user. Each id is read or written once."""

    def __init__(self, client: discord.Client) -> None:
        self._client = client
        self._stored: dict[str, int] = {}  # By user.

    async def find(self, user: str, host: Host) -> int | None:
        if user not in self._stored and (stored := await host.cursor(self._name(user))):
            self._stored[user] = int(stored)
        return self._stored.get(user)

    async def open(self, user: str, host: Host) -> int:
        """The channel's id, from the store or else from Discord."""
        channel_id = await self.find(user, host)
        if not channel_id:
            channel_id = (await self._client.create_dm(discord.Object(int(user)))).id
            await self.store(user, channel_id, host)
        return channel_id

    async def store(self, user: str, channel_id: int, host: Host) -> None:
        if self._stored.get(user) != channel_id:
            await host.set_cursor(self._name(user), str(channel_id))
            self._stored[user] = channel_id

    def _name(self, user: str) -> str:
        return f"discord-dm:{self._client.application_id}:{user}"
