"""Discord's messages and interactions as the gateway's messages."""

import re
from dataclasses import replace
from typing import Any

import discord

from agent.clock import REAL_TIME
from agent.messages import Json
from gateway.envelopes import Attachment, Chat, Incoming, Quote, RawUpdate
from gateway.platforms.raw_updates import field_at, id_at, text_at

MESSAGE = "MESSAGE_CREATE"
INTERACTION = "INTERACTION_CREATE"
INTERACTION_PREFIX = "interaction:"  # Opens a `reply_to` that holds an interaction's token.


def from_message(
    message: discord.Message, me: discord.ClientUser, starter: discord.Message | None = None
) -> Incoming | None:
    """A message as an `Incoming`, or None if it is blank and not for us.

    It is addressed to us if it is private, mentions the bot or replies to it. It quotes what it
    forwards, or else what it replies to, or else `starter`.
    """
    answered = message.reference.resolved if message.reference else None
    answered = answered if isinstance(answered, discord.Message) else None
    own_role = message.guild.self_role if message.guild else None  # It looks just like the bot.
    names = [f"!?{me.id}", *([f"&{own_role.id}"] if own_role else [])]
    mention = rf"<@(?:{'|'.join(names)})>"
    said = _build_incoming(
        message.author, message.channel, str(message.id), message.created_at.timestamp()
    )
    to_us = me in message.mentions or (answered and answered.author.id == me.id)
    addressed = said.private or bool(to_us or re.search(mention, message.content))
    text = _name_mentions(re.sub(rf"^\s*{mention}[,:]?", "", message.content).strip(), message)
    source = answered or starter
    quoted = Quote(source.author.display_name, _text_with_embeds(source)) if source else None
    for forwarded in message.message_snapshots:
        quoted = Quote("a forwarded message", _text_with_embeds(forwarded))
    attachments = _attachments(message)
    if not attachments and source and addressed:
        attachments = _attachments(source)
    if not (text or attachments or addressed):  # Without the intent, chatter arrives blank.
        return None
    return replace(
        said,
        text=text or ("" if attachments else f"@{me.display_name}"),
        reply_to=None if said.private else said.key,
        addressed=addressed,
        quoted=quoted if quoted and quoted.text else None,
        attachments=attachments,
    )


def from_interaction(interaction: discord.Interaction) -> Incoming | None:
    """A slash command or a button press as the command's text, or None if it is neither."""
    data: dict[str, Any] = dict(interaction.data or {})
    given = [str(option["value"]) for option in data.get("options", [])]
    text = data.get("custom_id") or " ".join([f"/{data.get('name')}", *given])
    if not (interaction.channel and text.startswith("/")):
        return None
    at = interaction.created_at.timestamp()
    said = _build_incoming(interaction.user, interaction.channel, str(interaction.id), at)
    return replace(said, text=text, reply_to=INTERACTION_PREFIX + interaction.token)


def as_raw_update(event: str, data: Json, client: discord.Client) -> RawUpdate:
    """An event with its chat and sender, as far as they can be read whatever else is wrong."""
    assert client.user
    stored = {"event": event, "data": data}
    channel_id = id_at(data, "channel_id") or id_at(data, "channel", "id")
    guild_id = id_at(data, "guild_id")
    user = field_at(data, "author") or field_at(data, "user") or field_at(data, "member", "user")
    if not (channel_id and id_at(user, "id")):
        return RawUpdate("discord", stored)
    places = [channel_id, getattr(client.get_channel(channel_id), "parent_id", None), guild_id]
    roles = field_at(data, "member", "roles")
    to_us = id_at(data, "referenced_message", "author", "id") == client.user.id
    mentions_us = client.user.mention in text_at(data, "content")
    origin = Incoming(
        Chat("discord", str(channel_id)),
        key=str(id_at(data, "id")),
        sender=str(id_at(user, "id")),
        speaker="",
        text="",
        sent_at=REAL_TIME.now(),
        addressed=event == INTERACTION or not guild_id or to_us or mentions_us,
        private=not guild_id,
        username=text_at(user, "username"),
        places=tuple(str(place) for place in places if place) if guild_id else (),
        roles=tuple(map(str, roles)) if isinstance(roles, list) else (),
    )
    return RawUpdate("discord", stored, origin)


def _build_incoming(
    user: discord.User | discord.Member, channel: Any, key: str, at: float
) -> Incoming:
    """An `Incoming` with what messages and interactions share: who, where and when."""
    guild = getattr(channel, "guild", None)
    places = [channel.id, getattr(channel, "parent_id", None), guild and guild.id]
    private = channel.type is discord.ChannelType.private
    return Incoming(
        Chat("discord", str(channel.id)),
        key=key,
        sender=str(user.id),
        speaker=user.display_name,
        text="",
        sent_at=at,
        private=private,
        username=user.name,
        places=() if private else tuple(str(place) for place in places if place),
        roles=tuple(str(role.id) for role in getattr(user, "roles", []) if role),
    )


def _name_mentions(text: str, message: discord.Message) -> str:
    """The text with each mention of a user, `<@123>`, as their name."""
    names = {str(user.id): f"@{user.display_name}" for user in message.mentions}
    return re.sub(r"<@!?(\d+)>", lambda found: names.get(found[1], found[0]), text)


def _text_with_embeds(message: discord.Message | discord.MessageSnapshot) -> str:
    """A message's text, followed by that of its embeds."""
    lines = [message.content]
    for embed in message.embeds:
        fields = [f"{field.name}: {field.value}" for field in embed.fields]
        lines += [embed.title or "", embed.description or "", *fields]
    return "\n".join(filter(None, lines))


def _attachments(message: discord.Message) -> tuple[Attachment, ...]:
    files = [
        Attachment(
            "voice" if (f.content_type or "").startswith("audio/") else "file",
            f.filename,
            f.url,
            f.size,
        )
        for f in message.attachments
    ]
    return (*files, *(Attachment("other", f"sticker {each.name}") for each in message.stickers))
