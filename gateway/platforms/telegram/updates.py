"""Telegram's updates as the gateway's messages."""

import re
from contextlib import suppress
from dataclasses import replace

from telegram import Bot, CallbackQuery, Message, Update, User

from agent.clock import REAL_TIME
from gateway.envelopes import Attachment, Chat, Incoming, Quote
from gateway.platforms.base import Host, TryLater, Undeliverable
from gateway.platforms.telegram.errors import translate_errors

KINDS = ["message", "callback_query"]

_MAY_BE_SPLIT = 3_900  # Clients cut a paste at 4,096 characters, or at a line's end before that.
_ANONYMOUS_ADMIN = 1087968824  # It is marked as a bot, and is a person.


async def hand_over(update: Update, bot: Bot, host: Host) -> None:
    if press := update.callback_query:
        if incoming := _press(press):
            await host.receive(incoming)
        with suppress(TryLater, Undeliverable), translate_errors():
            await press.answer()
    elif message := update.message:
        old = message.migrate_from_chat_id or message.chat.id
        new = message.migrate_to_chat_id or message.chat.id
        if old != new:
            await host.move(Chat("telegram", str(old)), Chat("telegram", str(new)))
        elif incoming := _message(message, bot, update.update_id):
            await host.receive(incoming)


def _from(user: User, message: Message, key: str, text: str) -> Incoming:
    topic = f"/{message.message_thread_id}" if message.is_topic_message else ""
    private = message.chat.type == "private"
    return Incoming(
        Chat("telegram", f"{message.chat.id}{topic}"),
        key=key,
        sender=str(user.id),
        speaker=user.full_name,
        text=text,
        sent_at=message.date.timestamp(),
        reply_to=None if private else str(message.message_id),
        private=private,
        username=user.username or "",
        places=() if private else (str(message.chat.id),),
    )


def _press(press: CallbackQuery) -> Incoming | None:
    if not (isinstance(press.message, Message) and (press.data or "").startswith("/")):
        return None
    pressed = _from(press.from_user, press.message, f"press:{press.id}", press.data or "")
    return replace(pressed, sent_at=REAL_TIME.now())


def _message(message: Message, bot: Bot, update_id: int) -> Incoming | None:
    user, attachments = message.from_user, _attachments(message)
    text = whole = _text(message)
    if not user or (user.is_bot and user.id != _ANONYMOUS_ADMIN) or not (text or attachments):
        return None
    mention = re.compile(rf"@{re.escape(bot.username)}\b", re.IGNORECASE)
    answered = message.reply_to_message
    if answered and answered.forum_topic_created:  # Everything in a topic is a reply to that.
        answered = None
    to_us = answered and answered.from_user and answered.from_user.id == bot.id
    addressed = message.chat.type == "private" or bool(to_us or mention.search(text))
    text = re.sub(rf"(?i)^(/\w+)?{mention.pattern}[,:]?", r"\1", text).lstrip() or text
    quoted = _quote(message, answered) if answered else None
    if message.forward_origin:
        text, quoted = "", Quote("a forwarded message", whole) if whole else None
    if re.match(r"/\w+@\w+", text):  # A command for another bot.
        return None
    return replace(
        _from(user, message, f"{update_id}:{message.chat.id}:{message.message_id}", text),
        addressed=addressed,
        quoted=quoted,
        attachments=attachments or (_attachments(answered) if answered and addressed else ()),
        album=message.media_group_id or "",
        may_continue=len(whole.encode("utf-16-le", "replace")) >= 2 * _MAY_BE_SPLIT,
    )


def _text(message: Message) -> str:
    """With the addresses that hide behind its links."""
    entities = (*message.entities, *message.caption_entities)
    links = [f"({entity.url})" for entity in entities if entity.url]
    return " ".join(filter(None, [message.text or message.caption, *links]))


def _quote(message: Message, answered: Message) -> Quote | None:
    text = message.quote.text if message.quote else _text(answered)
    speaker = answered.from_user.full_name if answered.from_user else "someone"
    return Quote(speaker, text) if text else None


def _attachments(message: Message) -> tuple[Attachment, ...]:
    if message.photo:
        photo = max(message.photo, key=lambda size: size.width)
        return (Attachment("photo", "photo.jpg", photo.file_id, photo.file_size or 0),)
    if sound := message.voice or message.audio:
        name = getattr(sound, "file_name", None) or ("voice.ogg" if message.voice else "audio.mp3")
        return (Attachment("voice", name, sound.file_id, sound.file_size or 0),)
    if (file := message.document) and not message.animation:
        return (Attachment("file", file.file_name or "file", file.file_id, file.file_size or 0),)
    if other := message.effective_attachment:
        what = f"{type(other).__name__.lower()} {getattr(other, 'emoji', None) or ''}"
        return (Attachment("other", what.strip()),)
    return ()
