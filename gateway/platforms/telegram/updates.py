"""Telegram's updates as the gateway's messages."""

import re
from dataclasses import replace

from telegram import Bot, CallbackQuery, Message, Update, User

from agent.clock import REAL_TIME
from agent.messages import Json
from gateway.envelopes import Attachment, Chat, Incoming, Quote, RawUpdate
from gateway.platforms.base import Host
from gateway.platforms.raw_updates import field_at, id_at, text_at

UPDATE_KINDS = ["message", "callback_query"]

# Clients cut a paste at 4,096 characters, or at a line's end before that.
_MIN_SPLIT_LENGTH = 3_900
_ANONYMOUS_ADMIN = 1087968824  # It is marked as a bot, and is a person.


async def hand_over(data: Json, bot: Bot, host: Host) -> None:
    """Parse one update and pass it on: a button press, a group's new id, or a message."""
    update = Update.de_json(data, bot)
    if press := update.callback_query:
        if incoming := _from_button_press(press):
            await host.receive(incoming)
    elif message := update.message:
        old = message.migrate_from_chat_id or message.chat.id
        new = message.migrate_to_chat_id or message.chat.id
        if old != new:
            await host.move(Chat("telegram", str(old)), Chat("telegram", str(new)))
        elif incoming := _from_message(message, bot, update.update_id):
            await host.receive(incoming)


async def hand_over_texts(updates: list[Json], bot: Bot, host: Host) -> None:
    """Parse updates that are text messages, and pass them on together."""
    parsed = [Update.de_json(data, bot) for data in updates]
    messages = [_from_message(each.message, bot, each.update_id) for each in parsed if each.message]
    await host.receive_all([message for message in messages if message])


def chat_of_text(data: Json) -> int:
    """The chat's id if the update is a text message, and otherwise zero."""
    return id_at(data, "message", "chat", "id") if text_at(data, "message", "text") else 0


def as_raw_update(data: Json, bot: Bot) -> RawUpdate:
    """An update with its chat and sender, as far as they can be read whatever else is wrong."""
    press = field_at(data, "callback_query")
    message = field_at(press or data, "message")
    chat_id = id_at(message, "chat", "id")
    private = chat_id > 0
    user = field_at(press or message, "from")
    sender = id_at(user, "id") or (chat_id if private else 0)
    if not (chat_id and sender):
        return RawUpdate("telegram", data)
    in_topic = field_at(message, "is_topic_message")
    topic = f"/{id_at(message, 'message_thread_id')}" if in_topic else ""
    text = text_at(message, "text") or text_at(message, "caption")
    to_us = id_at(message, "reply_to_message", "from", "id") == bot.id
    origin = Incoming(
        Chat("telegram", f"{chat_id}{topic}"),
        key=f"{id_at(data, 'update_id')}:{chat_id}:{id_at(message, 'message_id')}",
        sender=str(sender),
        speaker="",
        text="",
        sent_at=REAL_TIME.now(),
        addressed=bool(private or press or to_us or _mention(bot).search(text)),
        private=private,
        username=text_at(user, "username"),
        places=() if private else (str(chat_id),),
    )
    return RawUpdate("telegram", data, origin)


def _mention(bot: Bot) -> re.Pattern[str]:
    return re.compile(rf"@{re.escape(bot.username)}\b", re.IGNORECASE)


def _build_incoming(user: User, message: Message, key: str, text: str) -> Incoming:
    """An `Incoming` with what messages and button presses share: who, where and when."""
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


def _from_button_press(press: CallbackQuery) -> Incoming | None:
    """A button press as the command that the button carries, or None if it carries none."""
    if not (isinstance(press.message, Message) and (press.data or "").startswith("/")):
        return None
    pressed = _build_incoming(press.from_user, press.message, f"press:{press.id}", press.data or "")
    return replace(pressed, sent_at=REAL_TIME.now())


def _from_message(message: Message, bot: Bot, update_id: int) -> Incoming | None:
    """A message as an `Incoming`, or None if it is empty, from a bot or for another bot.

    It is addressed to us if it is private, mentions the bot or replies to it. A leading mention is
    removed. A forward becomes a quotation, as it is not the sender's own words.
    """
    user = message.from_user
    attachments = _attachments(message)
    text = whole = _text_with_links(message)
    if not user or (user.is_bot and user.id != _ANONYMOUS_ADMIN) or not (text or attachments):
        return None
    mention = _mention(bot)
    answered = message.reply_to_message
    if answered and answered.forum_topic_created:  # Everything in a topic is a reply to that.
        answered = None
    to_us = answered and answered.from_user and answered.from_user.id == bot.id
    addressed = message.chat.type == "private" or bool(to_us or mention.search(text))
    text = re.sub(rf"(?i)^(/\w+)?{mention.pattern}[,:]?", r"\1", text).lstrip() or text
    quoted = _quote(message, answered) if answered else None
    if message.forward_origin:
        text = ""
        quoted = Quote("a forwarded message", whole) if whole else None
    if re.match(r"/\w+@\w+", text):  # A command for another bot.
        return None
    if not attachments and answered and addressed:
        attachments = _attachments(answered)
    return replace(
        _build_incoming(user, message, f"{update_id}:{message.chat.id}:{message.message_id}", text),
        addressed=addressed,
        quoted=quoted,
        attachments=attachments,
        album=message.media_group_id or "",
        may_continue=len(whole.encode("utf-16-le", "replace")) >= 2 * _MIN_SPLIT_LENGTH,
    )


def _text_with_links(message: Message) -> str:
    """A message's text or caption, followed by the addresses that hide behind its links."""
    entities = (*message.entities, *message.caption_entities)
    links = [f"({entity.url})" for entity in entities if entity.url]
    return " ".join(filter(None, [message.text or message.caption, *links]))


def _quote(message: Message, answered: Message) -> Quote | None:
    """What a reply quotes: the passage that was selected, or else the whole message."""
    text = message.quote.text if message.quote else _text_with_links(answered)
    speaker = answered.from_user.full_name if answered.from_user else "someone"
    return Quote(speaker, text) if text else None


def _attachments(message: Message) -> tuple[Attachment, ...]:
    """A message's attachment, if any. A kind that cannot be read is only named."""
    if message.photo:
        photo = max(message.photo, key=lambda size: size.width)
        return (Attachment("photo", "photo.jpg", photo.file_id, photo.file_size or 0),)
    if sound := message.voice or message.audio:
        name = getattr(sound, "file_name", None) or ("voice.ogg" if message.voice else "audio.mp3")
        return (Attachment("voice", name, sound.file_id, sound.file_size or 0),)
    file = message.document
    if file and not message.animation:
        return (Attachment("file", file.file_name or "file", file.file_id, file.file_size or 0),)
    if other := message.effective_attachment:
        what = f"{type(other).__name__.lower()} {getattr(other, 'emoji', None) or ''}"
        return (Attachment("other", what.strip()),)
    return ()
