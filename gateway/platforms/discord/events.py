"""Parsing one message or interaction, and passing it to the host."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import discord

from gateway.platforms.base import Host, TryLater, Undeliverable
from gateway.platforms.discord.client import Client
from gateway.platforms.discord.errors import translate_errors
from gateway.platforms.discord.messages import MESSAGE, from_interaction, from_message
from gateway.platforms.raw_updates import id_at


async def hand_over_message(data: Any, client: Client, host: Host) -> None:
    channel, _ = client._connection._get_guild_channel(data)
    await _hand_over_in(channel, data, client, host)


async def hand_over_interaction(data: Any, client: Client, host: Host) -> None:
    """Acknowledge a slash command or a button press, and then hand it over.

    It has to be answered within three seconds, so that comes first.
    """
    interaction = discord.Interaction(data=data, state=client._connection)
    incoming = from_interaction(interaction)
    if not incoming:
        return
    try:
        with translate_errors():
            await interaction.response.defer(thinking=True)
    except (TryLater, Undeliverable):
        incoming = replace(incoming, reply_to=None)
    if not await host.receive(incoming):
        with suppress(TryLater, Undeliverable), translate_errors():
            await interaction.followup.send("You do not have access to this bot here.")


async def replay(event: str, data: Any, client: Client, host: Host) -> None:
    """Hand over an event that was set aside. The client need not know its server yet."""
    guild_id = id_at(data, "guild_id")
    if guild_id and not client.get_guild(guild_id):
        with translate_errors():
            client._connection._add_guild(await client.fetch_guild(guild_id))
    if event != MESSAGE:
        await hand_over_interaction(data, client, host)
    elif guild_id:
        channel_id = id_at(data, "channel_id")
        with translate_errors():
            channel = client.get_channel(channel_id) or await client.fetch_channel(channel_id)
        await _hand_over_in(channel, data, client, host)
    else:
        await hand_over_message(data, client, host)


async def _hand_over_in(channel: Any, data: Any, client: Client, host: Host) -> None:
    """Pass a message to the host. The first in a Discord thread quotes the thread's starter."""
    assert client.user
    message = discord.Message(state=client._connection, channel=channel, data=data)
    if message.is_system():
        return
    opened = f"discord-thread:{channel.id}"
    is_new = isinstance(channel, discord.Thread) and not await host.cursor(opened)
    starter = await _fetch_starter(channel, message, client) if is_new else None
    incoming = from_message(message, client.user, starter)
    if not (incoming and await host.receive(incoming)):
        return
    if is_new:
        await host.set_cursor(opened, "seen")
    if incoming.private:
        await client.private_chats.store(incoming.sender, channel.id, host)


async def _fetch_starter(
    thread: discord.Thread, first: discord.Message, client: Client
) -> discord.Message | None:
    """The message that a Discord thread was opened on, unless that is `first` or is gone.

    It has the thread's id. In a forum it is inside the thread, and otherwise beside it.
    """
    if first.id == thread.id:
        return None
    for place in (thread.parent_id, thread.id):
        with suppress(Exception):  # One that cannot be fetched or parsed must not cost `first`.
            return await client.get_partial_messageable(place).fetch_message(thread.id)
    return None
