"""Telegram."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from telegram import (
    InlineKeyboardButton,
    InlineKeyboardMarkup,
    InputFile,
    MessageEntity,
    ReplyParameters,
)

from agent.clock import REAL_TIME, Clock
from agent.messages import Json
from gateway.config.platforms import TelegramSettings
from gateway.envelopes import Attachment, Button
from gateway.platforms.base import Host, Part, Platform
from gateway.platforms.buttons import ButtonLimits, lay_out
from gateway.platforms.markup import is_plain
from gateway.platforms.markup.splitting import split_text
from gateway.platforms.outages import OutageCheck
from gateway.platforms.telegram.api import Api, Pool
from gateway.platforms.telegram.errors import translate_errors
from gateway.platforms.telegram.listener import POLL_MARGIN, Listener
from gateway.platforms.telegram.updates import hand_over

_MAX_MESSAGE_LENGTH = 4_096
_BUTTON_LIMITS = ButtonLimits(rows=25, columns=4, label_chars=64, command_bytes=64)
_SEND_TIMEOUT = 30  # A send that times out may have arrived, so giving up early doubles replies.
_MAX_PARALLEL_CALLS = 128  # Chats whose calls hang delay the others only once all are taken.
PRIVATE_PREVIEW_PAUSE = 1.0  # Between two previews in a private chat.
GROUP_PREVIEW_PAUSE = 6.0  # Time for two messages: a group takes 20 a minute, edits included.


class Telegram(Platform):
    """The adapter for Telegram's Bot API. It listens by long polling, or by webhook."""

    name = "telegram"

    def __init__(self, settings: TelegramSettings, clock: Clock = REAL_TIME) -> None:
        self._slots = asyncio.Semaphore(_MAX_PARALLEL_CALLS)
        self._sending = Pool(2 * _MAX_PARALLEL_CALLS, _SEND_TIMEOUT)  # The listener's take no slot.
        self._polling = Pool(1, POLL_MARGIN)
        self._bot = Api(settings, self._sending, self._polling)
        self._listener = Listener(settings, self._bot, self._polling, clock)
        self._outages = OutageCheck(self._bot.check_token)

    async def identify(self) -> str:
        return f"@{(await self._bot.check_token()).username}"

    def problem(self) -> str | None:
        return self._listener.problem()

    async def listen(self, host: Host) -> None:
        await self._listener.run(host)

    async def replay(self, update: Json, host: Host) -> None:
        await self.identify()  # Mentions are found by the bot's name.
        await hand_over(update, self._bot, host)

    @asynccontextmanager
    async def _api_call(self, file_size: int = 0) -> AsyncIterator[None]:
        """Hold one of the slots for calls, and classify any failure."""
        async with self._slots, self._outages.classifying(file_size):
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
        async with self._api_call(len(part.data or b"")):
            if part.data is None:
                sent = await self._bot.call("sendMessage", **_content(part), **options)
            else:
                file = InputFile(part.data, part.text)
                sent = await self._bot.call("sendDocument", document=file, **options)
            return str(sent["message_id"])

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
            await self._bot.call("editMessageText", **_content(part), **place)

    async def delete(self, chat_id: str, message_id: str) -> None:
        async with self._api_call():
            await self._bot.delete_message(_target(chat_id)["chat_id"], int(message_id))

    async def download(self, attachment: Attachment) -> bytes:
        async with self._api_call(attachment.size or self.largest_upload):
            file = await self._bot.get_file(attachment.place)
            data = await file.download_as_bytearray()
        return bytes(data)

    async def typing(self, chat_id: str) -> None:
        async with self._api_call():
            await self._bot.send_chat_action(action="typing", **_target(chat_id))

    async def close(self) -> None:
        await self._sending.shutdown()
        await self._polling.shutdown()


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
