"""Discord."""

import asyncio
import io
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import discord
import yarl
from discord.gateway import DiscordWebSocket
from discord.http import Route

from agent.clock import REAL_TIME, Clock
from agent.messages import Json
from gateway.config.platforms import DiscordSettings
from gateway.envelopes import Attachment
from gateway.platforms.base import Host, Part, Platform, TryLater, Undeliverable
from gateway.platforms.buttons import ButtonLimits, lay_out
from gateway.platforms.discord.backfill import UNREAD, Backfill
from gateway.platforms.discord.client import Client, ShardedClient
from gateway.platforms.discord.errors import NeedsShards, translate_errors
from gateway.platforms.discord.events import replay
from gateway.platforms.discord.liveness import Liveness
from gateway.platforms.discord.messages import INTERACTION_PREFIX, MESSAGE, as_raw_update
from gateway.platforms.discord.relay import Relay
from gateway.platforms.markup import is_plain
from gateway.platforms.markup.splitting import split_text
from gateway.platforms.outages import OutageCheck
from gateway.platforms.raw_updates import field_at, take_in
from gateway.runtime.lanes import backoff
from gateway.runtime.restarts import Restarts
from gateway.runtime.tasks import background_tasks

log = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 2_000
_BUTTON_LIMITS = ButtonLimits(rows=5, columns=5, label_chars=80, command_bytes=100)
PREVIEW_PAUSE = 1.5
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
        self._liveness = Liveness(clock)
        self._outages = OutageCheck(self._probe)
        self._relay: Relay | None = None
        self.client = Client(self._liveness)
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
        self.client = self._client_class(self._liveness)
        with translate_errors():
            await self.client.login(self._settings.token or "")
        self.logged_in.set()
        return str(self.client.user)

    def problem(self) -> str | None:
        return self._liveness.problem() or (self._relay.problem() if self._relay else None)

    async def listen(self, host: Host) -> None:
        failures = Restarts(self._clock)
        while True:
            retry_after = None
            try:
                name = await self.identify()
                application = self.client.application_id or 0
                invite = discord.utils.oauth_url(application, permissions=_PERMISSIONS)
                log.info("Discord: connected as %s. Invite it with %s", name, invite)
                await self._stay_connected(self.client, host)
            except (TryLater, Undeliverable) as problem:
                log.warning("Discord: %s", problem)
                self._liveness.last_failure = str(problem)
                retry_after = problem.seconds if isinstance(problem, TryLater) else None
                if isinstance(problem, NeedsShards):
                    self._client_class = ShardedClient
            failures.note()
            delay = backoff(failures.streak - 1) * _BACKOFF_FACTOR
            await self._clock.sleep(max(delay, retry_after or 0))

    async def _stay_connected(self, client: Client, host: Host) -> None:
        """Run the client until it fails, or has been silent for too long.

        The library reconnects by itself, unless it hangs on a dead connection.
        """
        since = self._clock.monotonic()
        async with (
            background_tasks(client.publish(list(host.menu))),
            background_tasks(client.connect(), self.relay(host)) as tasks,
        ):
            while not self._liveness.is_silent(since):
                done, _ = await asyncio.wait(
                    tasks, timeout=WATCHDOG_INTERVAL, return_when=asyncio.FIRST_COMPLETED
                )
                if done:
                    with translate_errors():
                        done.pop().result()
                    return
            raise TryLater("the gateway has gone silent, so it is connecting afresh.")

    async def relay(self, host: Host) -> None:
        """Hand over what the current client receives and what it has missed, until cancelled."""
        self._relay = Relay(self.client, host, self._settings, self._clock)
        await self._relay.run()

    async def replay(self, update: Json, host: Host) -> None:
        await self.logged_in.wait()
        if update["event"] == UNREAD:
            await self._read_back(update["data"], host)
        else:
            await replay(update["event"], update["data"], self.client, host)

    async def _read_back(self, unread: Json, host: Host) -> None:
        """Hand over the missed messages of a channel that was set aside."""
        client = self.client
        missed: list[Json] = []
        with_roles = bool(self._settings.allowed_roles)
        backfill = Backfill(client, host, self._clock, unread["after"], with_roles, missed.append)
        await backfill.read_once(unread)
        for message in missed:
            if not field_at(message, "author", "bot"):
                hand_over = partial(replay, MESSAGE, message, client, host)
                await take_in(as_raw_update(MESSAGE, message, client), hand_over, host, self._clock)

    async def _probe(self) -> None:
        with translate_errors():
            await self.client.fetch_self()

    @asynccontextmanager
    async def _api_call(self, file_size: int = 0) -> AsyncIterator[None]:
        """Wait until the client has logged in, and classify any failure of the block."""
        await self.logged_in.wait()
        async with self._outages.classifying(file_size):
            with translate_errors():
                yield

    def _channel(self, chat_id: str) -> discord.PartialMessageable:
        return self.client.get_partial_messageable(int(chat_id))

    def split(self, text: str, markdown: bool) -> list[Part]:
        if not markdown or is_plain(text):
            return list(map(Part, split_text(text, _MAX_MESSAGE_LENGTH)))
        from gateway.platforms.markup.fences import render_for_discord

        return list(map(Part, render_for_discord(text, _MAX_MESSAGE_LENGTH)))

    async def send(self, chat_id: str, part: Part) -> str:
        """Send a part as the answer to an interaction, as a reply, or failing those on its own."""
        reply_to = part.reply_to or ""
        async with self._api_call(len(part.data or b"")):
            channel = self._channel(chat_id)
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
        async with self._api_call():
            message = self._channel(chat_id).get_partial_message(int(message_id))
            await message.edit(content=part.text, allowed_mentions=discord.AllowedMentions.none())

    async def delete(self, chat_id: str, message_id: str) -> None:
        async with self._api_call():
            await self._channel(chat_id).get_partial_message(int(message_id)).delete()

    async def download(self, attachment: Attachment) -> bytes:
        async with self._api_call(attachment.size or self.largest_upload):
            return await self.client.http.get_from_cdn(attachment.place)

    async def typing(self, chat_id: str) -> None:
        async with self._api_call():
            await self._channel(chat_id).typing()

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
