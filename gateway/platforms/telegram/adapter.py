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
from gateway.envelopes import Attachment
from gateway.platforms.base import Host, Part, Platform, TryLater, Undeliverable
from gateway.platforms.markup import is_plain
from gateway.platforms.markup.splitting import split_text
from gateway.platforms.telegram.errors import BadToken, translate_errors
from gateway.platforms.telegram.updates import KINDS, hand_over
from gateway.runtime.lanes import backoff

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 4_096
_POLL_SECONDS = 30
_POLL_MARGIN = 10
_LONGEST_PAUSE = 10  # Between two tries, so that the end of an outage is soon noticed.
_STALLED_SECONDS = 60
_SEND_SECONDS = 30  # A send that times out may have arrived, so giving up early doubles replies.
_UPLOAD_SECONDS = 120
_CONNECTIONS = 8
_DRAFT_PAUSE, _GROUP_PAUSE = 1.0, 4.0  # A group takes 20 messages a minute, edits included.


class Telegram(Platform):
    name = "telegram"

    def __init__(self, settings: TelegramSettings, clock: Clock = REAL_TIME) -> None:
        self._settings = settings
        self._clock = clock
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        self._heard_at, self._trouble = clock.now(), "no poll has completed"
        self._sending = _pool(_CONNECTIONS, _SEND_SECONDS)
        self._polling = _pool(1, _POLL_MARGIN)
        self._bot = Bot(
            settings.token or "",
            base_url=_address(settings.base_url, "/bot"),
            base_file_url=_address(settings.base_file_url or _root(settings.base_url), "/file/bot"),
            request=self._sending,
            get_updates_request=self._polling,
        )

    async def identify(self) -> str:
        """Check the token, and return the bot's name."""
        with translate_errors():
            me = await self._bot.get_me()
        return f"@{me.username}"

    def problem(self) -> str | None:
        return self._trouble if self._clock.now() - self._heard_at > _STALLED_SECONDS else None

    async def listen(self, host: Host) -> None:
        for failures in count():
            try:
                log.info("Telegram: connected as %s.", await self.identify())
                break
            except (TryLater, Undeliverable) as problem:
                await self._ride_out(problem, failures)
        if not self._bot.bot.can_read_all_group_messages:
            log.info(
                "Telegram: privacy mode is on, so in groups it gets only commands and replies."
            )
        menu = asyncio.create_task(self._publish_menu(host))
        try:
            await (self._listen_by_webhook if self._settings.webhook_url else self._poll)(host)
        finally:
            menu.cancel()

    async def _publish_menu(self, host: Host) -> None:
        with suppress(TryLater, Undeliverable):
            async with self._call():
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
                await self._ride_out(problem, failures)

    async def _poll(self, host: Host) -> None:
        # The offset is not stored: Telegram repeats what was not confirmed, and the inbox drops
        # repeats. A stored one would go wrong, as ids restart at random after an idle week.
        offset, failures = None, 0
        while True:
            try:
                updates = await self._updates(offset, patient=not failures)
            except (TryLater, Undeliverable) as problem:
                await self._polling.shutdown()  # The connection may be dead without knowing it.
                await self._polling.initialize()
                await self._ride_out(problem, failures)
                failures += 1
                continue
            self._heard_at, self._trouble = self._clock.now(), "polling has stalled"
            for update in updates:
                await hand_over(update, self._bot, host)
            offset, failures = updates[-1].update_id + 1 if updates else None, 0

    async def _updates(self, offset: int | None, patient: bool) -> tuple[Update, ...]:
        with translate_errors():
            try:
                async with asyncio.timeout(_POLL_SECONDS + _POLL_MARGIN):
                    seconds = _POLL_SECONDS if patient else min(_POLL_SECONDS, _POLL_MARGIN)
                    updates = await self._bot.get_updates(
                        offset, timeout=seconds, allowed_updates=KINDS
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

    async def _ride_out(self, problem: TryLater | Undeliverable, failures: int) -> None:
        if isinstance(problem, BadToken):
            raise problem
        self._trouble = str(problem)
        log.log(logging.ERROR if self.problem() else logging.WARNING, "Telegram: %s", problem)
        told = problem.seconds if isinstance(problem, TryLater) else None
        await self._clock.sleep(told or min(backoff(failures), _LONGEST_PAUSE))

    @asynccontextmanager
    async def _call(self) -> AsyncIterator[None]:
        async with self._slots:
            with translate_errors():
                yield

    def split(self, text: str, markdown: bool) -> list[Part]:
        if not markdown or is_plain(text):
            return list(map(Part, split_text(text, _LONGEST_MESSAGE)))
        from gateway.platforms.markup.entities import with_entities

        return [Part(part, entities) for part, entities in with_entities(text, _LONGEST_MESSAGE)]

    async def send(self, chat_id: str, part: Part) -> str:
        options = _target(chat_id)
        if part.reply_to:
            quoted = ReplyParameters(int(part.reply_to), allow_sending_without_reply=True)
            options["reply_parameters"] = quoted
        if part.buttons:
            row = [InlineKeyboardButton(label, callback_data=sent) for label, sent in part.buttons]
            options["reply_markup"] = InlineKeyboardMarkup([row])
        async with self._call():
            if part.data is None:
                sent = await self._bot.send_message(**_content(part), **options)
            else:
                file = InputFile(part.data, part.text)
                sent = await self._bot.send_document(
                    document=file, write_timeout=_UPLOAD_SECONDS, **options
                )
        return str(sent.message_id)

    def preview_pause(self, chat_id: str) -> float:
        return _GROUP_PAUSE if chat_id.startswith("-") else _DRAFT_PAUSE

    async def draft(self, chat_id: str, part: Part) -> bool:
        if private := not chat_id.startswith("-"):
            number = zlib.crc32(part.key.encode()) >> 1 | 1
            async with self._call():
                await self._bot.send_message_draft(
                    draft_id=number, **_content(part), **_target(chat_id)
                )
        return private

    async def edit(self, chat_id: str, message_id: str, part: Part) -> None:
        place = {"chat_id": _target(chat_id)["chat_id"], "message_id": int(message_id)}
        async with self._call():
            await self._bot.edit_message_text(**_content(part), **place)

    async def delete(self, chat_id: str, message_id: str) -> None:
        async with self._call():
            await self._bot.delete_message(_target(chat_id)["chat_id"], int(message_id))

    async def download(self, attachment: Attachment) -> bytes:
        with translate_errors():
            file = await self._bot.get_file(attachment.place)
            data = await file.download_as_bytearray(pool_timeout=_UPLOAD_SECONDS)
        return bytes(data)

    async def typing(self, chat_id: str) -> None:
        async with self._call():
            await self._bot.send_chat_action(action="typing", **_target(chat_id))

    async def close(self) -> None:
        await self._sending.shutdown()
        await self._polling.shutdown()


def _pool(connections: int, seconds: float) -> HTTPXRequest:
    """Twice the slots, so that downloads do not starve replies."""
    return HTTPXRequest(
        2 * connections,
        read_timeout=seconds,
        connect_timeout=10,
        pool_timeout=seconds,
        httpx_kwargs=client_options(),
    )


def _root(url: str | None) -> str | None:
    return url and url.rstrip("/").removesuffix("/bot")


def _address(url: str | None, path: str) -> str:
    url = (url or "https://api.telegram.org").rstrip("/")
    return url if urlsplit(url).path else url + path


def _target(chat_id: str) -> dict[str, Any]:
    chat, _, topic = chat_id.partition("/")
    return {"chat_id": int(chat), "message_thread_id": int(topic) if topic else None}


def _content(part: Part) -> dict[str, Any]:
    entities = [MessageEntity(**entity) for entity in part.entities]
    return {"text": part.text, "entities": entities or None}
