"""Telegram.

The library's own `Updater` acknowledges an update before its handler has stored it, so the
polling loop is ours.
"""

import asyncio
import logging
import math
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import httpx
from telegram import (
    Bot,
    InlineKeyboardButton,
    InlineKeyboardMarkup,
    InputFile,
    MessageEntity,
    ReplyParameters,
    Update,
    error,
)
from telegram.request import HTTPXRequest

from agent.clock import REAL_TIME, Clock
from agent.http import client_options
from gateway.config.platforms import TelegramSettings
from gateway.envelopes import Attachment, Button
from gateway.platforms.base import Host, Part, Platform, TryLater, Undeliverable
from gateway.platforms.buttons import ButtonLimits, lay_out
from gateway.platforms.markup import is_plain
from gateway.platforms.markup.splitting import split_text
from gateway.platforms.telegram.errors import BadToken, translate_errors
from gateway.platforms.telegram.updates import UPDATE_KINDS, hand_over
from gateway.runtime.lanes import backoff

log = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 4_096
_BUTTON_LIMITS = ButtonLimits(rows=25, columns=4, label_chars=64, command_bytes=64)
POLL_TIMEOUT = 30
POLL_MARGIN = 10  # How much longer than its timeout a poll may take before it counts as stalled.
_MAX_RETRY_DELAY = 10  # So that the end of an outage is soon noticed.
_STALL_TIMEOUT = 60
_SEND_TIMEOUT = 30  # A send that times out may have arrived, so giving up early doubles replies.
_UPLOAD_TIMEOUT = 120
_MAX_PARALLEL_CALLS = 8
PRIVATE_PREVIEW_PAUSE = 1.0  # Between two previews in a private chat.
GROUP_PREVIEW_PAUSE = 6.0  # Time for two messages: a group takes 20 a minute, edits included.


class Telegram(Platform):
    """The adapter for Telegram's Bot API. It listens by long polling, or by webhook."""

    name = "telegram"

    def __init__(self, settings: TelegramSettings, clock: Clock = REAL_TIME) -> None:
        self._settings = settings
        self._clock = clock
        self._slots = asyncio.Semaphore(_MAX_PARALLEL_CALLS)
        self._heard_at = clock.now()
        self._last_problem = "no poll has completed"
        self._sending = _build_pool(_MAX_PARALLEL_CALLS, _SEND_TIMEOUT)
        self._polling = _build_pool(1, POLL_MARGIN)
        self._bot = Bot(
            settings.token or "",
            base_url=_api_url(settings.base_url, "/bot"),
            base_file_url=_api_url(
                settings.base_file_url or _server_root(settings.base_url), "/file/bot"
            ),
            request=self._sending,
            get_updates_request=self._polling,
        )

    async def identify(self) -> str:
        """Check the token, and return the bot's name."""
        with translate_errors():
            me = await self._bot.get_me()
        return f"@{me.username}"

    def problem(self) -> str | None:
        return self._last_problem if self._clock.now() - self._heard_at > _STALL_TIMEOUT else None

    async def listen(self, host: Host) -> None:
        for failures in count():
            try:
                log.info("Telegram: connected as %s.", await self.identify())
                break
            except (TryLater, Undeliverable) as problem:
                await self._back_off(problem, failures)
        if not self._bot.bot.can_read_all_group_messages:
            log.info(
                "Telegram: privacy mode is on, so in groups it gets only commands and replies."
            )
        menu = asyncio.create_task(self._publish_menu(host))
        try:
            if self._settings.webhook_url:
                await self._listen_by_webhook(host)
            else:
                await self._poll(host)
        finally:
            menu.cancel()

    async def _publish_menu(self, host: Host) -> None:
        """Register the commands in Telegram's menu.

        The bot works without, so failure is ignored.
        """
        with suppress(TryLater, Undeliverable):
            async with self._api_call():
                await self._bot.set_my_commands([(each.name, each.summary) for each in host.menu])

    async def _listen_by_webhook(self, host: Host) -> None:
        from gateway.platforms.telegram.webhook import serve_webhook

        def ready() -> None:
            self._heard_at = math.inf  # Silence says nothing here.
            log.info("Telegram: listening on %s for its webhook.", self._settings.webhook_listen)

        for failures in count():
            try:
                await serve_webhook(
                    self._settings, self._bot, lambda u: hand_over(u, self._bot, host), ready
                )
            except (TryLater, Undeliverable) as problem:
                await self._back_off(problem, failures)

    async def _poll(self, host: Host) -> None:
        """Fetch updates and hand them over, for ever. The next poll acknowledges them.

        The offset is not stored: Telegram repeats what was not confirmed, and the inbox drops
        repeats. A stored one would go wrong, as ids restart at random after an idle week.
        """
        offset = None
        failures = 0
        while True:
            try:
                updates = await self._fetch_updates(offset, full_wait=not failures)
            except (TryLater, Undeliverable) as problem:
                await self._polling.shutdown()  # The connection may be dead without knowing it.
                await self._polling.initialize()
                await self._back_off(problem, failures)
                failures += 1
                continue
            self._heard_at = self._clock.now()
            self._last_problem = "polling has stalled"
            for update in updates:
                await hand_over(update, self._bot, host)
            offset = updates[-1].update_id + 1 if updates else None
            failures = 0

    async def _fetch_updates(self, offset: int | None, full_wait: bool) -> tuple[Update, ...]:
        """Poll once. Without `full_wait` the poll is short, so that a recovery soon shows."""
        with translate_errors():
            try:
                async with asyncio.timeout(POLL_TIMEOUT + POLL_MARGIN):
                    seconds = POLL_TIMEOUT if full_wait else min(POLL_TIMEOUT, POLL_MARGIN)
                    updates = await self._bot.get_updates(
                        offset, timeout=seconds, allowed_updates=UPDATE_KINDS
                    )
            except TimeoutError as stall:
                raise TryLater("polling has stalled") from stall
            except error.Conflict as conflict:
                if "webhook" not in conflict.message.lower():
                    raise TryLater(
                        "another program is polling with this token. Stop it."
                    ) from conflict
                await self._bot.delete_webhook()
                raise TryLater("removed the bot's webhook, so that polling can work.") from conflict
        return updates

    async def _back_off(self, problem: TryLater | Undeliverable, failures: int) -> None:
        """Log a failure and wait before the retry. A bad token is raised instead."""
        if isinstance(problem, BadToken):
            raise problem
        self._last_problem = str(problem)
        log.log(logging.ERROR if self.problem() else logging.WARNING, "Telegram: %s", problem)
        retry_after = problem.seconds if isinstance(problem, TryLater) else None
        await self._clock.sleep(retry_after or min(backoff(failures), _MAX_RETRY_DELAY))

    @asynccontextmanager
    async def _api_call(self) -> AsyncIterator[None]:
        """Hold one of the slots for calls, and translate the library's errors."""
        async with self._slots:
            with translate_errors():
                yield

    def split(self, text: str, markdown: bool) -> list[Part]:
        if not markdown or is_plain(text):
            return list(map(Part, split_text(text, _MAX_MESSAGE_LENGTH)))
        from gateway.platforms.markup.entities import render_for_telegram

        return [
            Part(part, entities)
            for part, entities in render_for_telegram(text, _MAX_MESSAGE_LENGTH)
        ]

    async def send(self, chat_id: str, part: Part) -> str:
        options = _target(chat_id)
        if part.reply_to:
            quoted = ReplyParameters(int(part.reply_to), allow_sending_without_reply=True)
            options["reply_parameters"] = quoted
        if rows := lay_out(part.buttons, _BUTTON_LIMITS):
            options["reply_markup"] = _keyboard(rows)
        async with self._api_call():
            if part.data is None:
                sent = await self._bot.send_message(**_content(part), **options)
            else:
                file = InputFile(part.data, part.text)
                sent = await self._bot.send_document(
                    document=file, write_timeout=_UPLOAD_TIMEOUT, **options
                )
        return str(sent.message_id)

    def preview_pause(self, chat_id: str) -> float:
        return GROUP_PREVIEW_PAUSE if _is_group(chat_id) else PRIVATE_PREVIEW_PAUSE

    async def show_ephemeral(self, chat_id: str, part: Part) -> bool:
        if _is_group(chat_id):
            return False
        preview_id = zlib.crc32(part.key.encode()) >> 1 | 1  # It has 31 bits, and is never zero.
        async with self._api_call():
            await self._bot.send_message_draft(
                draft_id=preview_id, **_content(part), **_target(chat_id)
            )
        return True

    async def edit(self, chat_id: str, message_id: str, part: Part) -> None:
        place = {"chat_id": _target(chat_id)["chat_id"], "message_id": int(message_id)}
        async with self._api_call():
            await self._bot.edit_message_text(**_content(part), **place)

    async def delete(self, chat_id: str, message_id: str) -> None:
        async with self._api_call():
            await self._bot.delete_message(_target(chat_id)["chat_id"], int(message_id))

    async def download(self, attachment: Attachment) -> bytes:
        with translate_errors():
            file = await self._bot.get_file(attachment.place)
            data = await file.download_as_bytearray(pool_timeout=_UPLOAD_TIMEOUT)
        return bytes(data)

    async def typing(self, chat_id: str) -> None:
        async with self._api_call():
            await self._bot.send_chat_action(action="typing", **_target(chat_id))

    async def close(self) -> None:
        await self._sending.shutdown()
        await self._polling.shutdown()


def _build_pool(calls: int, timeout: float) -> HTTPXRequest:
    """A pool with two connections for each call, so that downloads do not starve replies."""
    return HTTPXRequest(
        read_timeout=timeout,
        connect_timeout=10,
        pool_timeout=timeout,
        httpx_kwargs=client_options(httpx.Limits(max_connections=2 * calls)),
    )


def _server_root(url: str | None) -> str | None:
    """A Bot API server's address without its `/bot`."""
    return url and url.rstrip("/").removesuffix("/bot")


def _api_url(url: str | None, path: str) -> str:
    """The address to use, by default Telegram's own. `path` is added if it has none."""
    url = (url or "https://api.telegram.org").rstrip("/")
    return url if urlsplit(url).path else url + path


def _is_group(chat_id: str) -> bool:
    return chat_id.startswith("-")


def _target(chat_id: str) -> dict[str, Any]:
    """The library's arguments for a chat, whose id may end in a slash and a topic's."""
    chat, _, topic = chat_id.partition("/")
    return {"chat_id": int(chat), "message_thread_id": int(topic) if topic else None}


def _keyboard(rows: list[list[Button]]) -> InlineKeyboardMarkup:
    return InlineKeyboardMarkup(
        [[InlineKeyboardButton(label, callback_data=sent) for label, sent in row] for row in rows]
    )


def _content(part: Part) -> dict[str, Any]:
    """The library's arguments for a part's text and formatting."""
    entities = [MessageEntity(**entity) for entity in part.entities]
    return {"text": part.text, "entities": entities or None}
