"""Discord."""

import asyncio
import io
import logging
from contextlib import suppress
from itertools import count
from typing import Any

import discord
import yarl
from discord.gateway import DiscordWebSocket
from discord.http import Route

from agent.clock import REAL_TIME, Clock
from gateway.config.platforms import DiscordSettings
from gateway.envelopes import Attachment
from gateway.platforms.base import Host, Part, Platform, TryLater, Undeliverable
from gateway.platforms.buttons import ButtonLimits, lay_out
from gateway.platforms.discord.client import Client, ShardedClient
from gateway.platforms.discord.errors import NeedsShards, translate_errors
from gateway.platforms.discord.messages import INTERACTION_PREFIX
from gateway.platforms.markup import is_plain
from gateway.platforms.markup.splitting import split_text
from gateway.runtime.lanes import backoff

log = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 2_000
_BUTTON_LIMITS = ButtonLimits(rows=5, columns=5, label_chars=80, command_bytes=100)
PREVIEW_PAUSE = 1.5
_SILENCE_TIMEOUT = 90  # Two heartbeats.
WATCHDOG_INTERVAL = 5
_CLOSE_TIMEOUT = 3
_BACKOFF_FACTOR = 2  # More than 1,000 logins in a day would make Discord reset the token.
_PERMISSIONS = discord.Permissions(
    view_channel=True,
    send_messages=True,
    send_messages_in_threads=True,
    read_message_history=True,
    attach_files=True,
)


class Discord(Platform):
    """The adapter for Discord.

    `client` is the current connection, which each login replaces. Calls to Discord wait until
    `logged_in` is set.
    """

    name = "discord"
    largest_upload = 10_000_000

    def __init__(self, settings: DiscordSettings, clock: Clock = REAL_TIME) -> None:
        self._settings = settings
        self._clock = clock
        self.client = Client(settings, clock)
        self._client_class = Client
        self.logged_in = asyncio.Event()
        # The library has no other way to reach a relay or a test server.
        if settings.base_url:
            url = settings.base_url.rstrip("/")
            Route.BASE = url if "/api" in yarl.URL(url).path else f"{url}/api/v10"
        if settings.gateway_url:
            DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL(settings.gateway_url)

    async def identify(self) -> str:
        """Log in with a new client, which checks the token, and return the bot's name."""
        await self.close()
        heard_at = self.client.heard_at
        self.client = self._client_class(self._settings, self._clock)
        self.client.heard_at = heard_at
        with translate_errors():
            await self.client.login(self._settings.token or "")
        self.logged_in.set()
        return str(self.client.user)

    def problem(self) -> str | None:
        silent = self._clock.now() - self.client.heard_at > _SILENCE_TIMEOUT
        return "the gateway has gone silent" if silent else None

    async def listen(self, host: Host) -> None:
        for failures in count():
            try:
                name = await self.identify()
                application = self.client.application_id or 0
                invite = discord.utils.oauth_url(application, permissions=_PERMISSIONS)
                log.info("Discord: connected as %s. Invite it with %s", name, invite)
                await self._stay_connected(self.client, host)
            except (TryLater, Undeliverable) as problem:
                log.warning("Discord: %s", problem)
                if isinstance(problem, NeedsShards):
                    self._client_class = ShardedClient
            await self._clock.sleep(backoff(failures) * _BACKOFF_FACTOR)

    async def _stay_connected(self, client: Client, host: Host) -> None:
        """Run the client until it fails, or has been silent for too long.

        The library reconnects by itself, unless it hangs on a dead connection.
        """
        since = self._clock.now()
        menu = asyncio.create_task(client.publish(list(host.menu)))
        tasks = [asyncio.create_task(client.connect()), asyncio.create_task(client.relay(host))]
        try:
            while self._clock.now() - max(since, client.heard_at) <= _SILENCE_TIMEOUT:
                done, _ = await asyncio.wait(
                    tasks, timeout=WATCHDOG_INTERVAL, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    with translate_errors():
                        return task.result()
            raise TryLater("the gateway has gone silent, so it is connecting afresh.")
        finally:
            for task in (*tasks, menu):
                task.cancel()

    async def _channel(self, chat_id: str) -> discord.PartialMessageable:
        """The channel to send to, once the client has logged in."""
        await self.logged_in.wait()
        return self.client.get_partial_messageable(int(chat_id))

    def split(self, text: str, markdown: bool) -> list[Part]:
        if not markdown or is_plain(text):
            return list(map(Part, split_text(text, _MAX_MESSAGE_LENGTH)))
        from gateway.platforms.markup.fences import render_for_discord

        return list(map(Part, render_for_discord(text, _MAX_MESSAGE_LENGTH)))

    async def send(self, chat_id: str, part: Part) -> str:
        """Send a part as the answer to an interaction, as a reply, or failing those on its own."""
        channel = await self._channel(chat_id)
        reply_to = part.reply_to or ""
        with translate_errors():
            if reply_to.startswith(INTERACTION_PREFIX):
                with suppress(discord.HTTPException):  # Its token lasts 15 minutes.
                    return await self._follow_up(reply_to.removeprefix(INTERACTION_PREFIX), part)
            elif reply_to:
                quoted = channel.get_partial_message(int(reply_to))
                reference = quoted.to_reference(fail_if_not_exists=False)
                with suppress(discord.Forbidden):  # Quoting needs the right to read history.
                    sent = await channel.send(nonce=part.key, reference=reference, **_content(part))
                    return str(sent.id)
            sent = await channel.send(nonce=part.key, **_content(part))
        return str(sent.id)

    async def _follow_up(self, token: str, part: Part) -> str:
        """Answer a slash command or a button press by its token, and return the message's id."""
        hook: Any = {"id": self.client.application_id, "type": 3, "token": token}
        webhook = discord.Webhook.from_state(hook, self.client._connection)
        return str((await webhook.send(wait=True, **_content(part))).id)

    def preview_pause(self, chat_id: str) -> float:
        return PREVIEW_PAUSE

    async def edit(self, chat_id: str, message_id: str, part: Part) -> None:
        channel = await self._channel(chat_id)
        message = channel.get_partial_message(int(message_id))
        with translate_errors():
            await message.edit(content=part.text, allowed_mentions=discord.AllowedMentions.none())

    async def delete(self, chat_id: str, message_id: str) -> None:
        channel = await self._channel(chat_id)
        with translate_errors():
            await channel.get_partial_message(int(message_id)).delete()

    async def download(self, attachment: Attachment) -> bytes:
        await self.logged_in.wait()
        with translate_errors():
            return await self.client.http.get_from_cdn(attachment.place)

    async def typing(self, chat_id: str) -> None:
        channel = await self._channel(chat_id)
        with translate_errors():
            await channel.typing()

    async def disconnect(self) -> None:
        await self.close()

    async def close(self) -> None:
        self.logged_in.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.client.close(), _CLOSE_TIMEOUT)
        await self.client.http.close()


def _content(part: Part) -> dict[str, Any]:
    """The library's arguments for a part: its text or file, and its buttons. It pings nobody."""
    content: dict[str, Any] = {"allowed_mentions": discord.AllowedMentions.none()}
    if rows := lay_out(part.buttons, _BUTTON_LIMITS):
        view = discord.ui.View(timeout=None)
        for number, row in enumerate(rows):
            for label, command in row:
                view.add_item(discord.ui.Button(label=label, custom_id=command, row=number))
        view.stop()  # Presses arrive as interactions, also after a restart.
        content["view"] = view
    if part.data is None:
        return content | {"content": part.text}
    return content | {"file": discord.File(io.BytesIO(part.data), part.text)}
