"""The fake platforms. They report each finished post, and can fail for one chat at a time."""

import json
import re
import time
from collections import defaultdict, deque
from contextlib import suppress

from tests.fakes import discord, telegram
from tests.interleaving.reference import ANSWER

_PREVIEW = re.compile(r"Answer\b.* …|⚙️")
_APPROVE = re.compile(r"/approve (\w+)")


class _Watched:
    """What both platforms add to their fakes.

    `on_post(chat_id, text, code)` hears of a post once: when it is sent, when a preview is edited
    into it, or when it is first refused.
    """

    def __init__(self, on_post, on_refusal, on_preview):
        super().__init__()
        self._on_post = on_post
        self._on_refusal = on_refusal
        self._on_preview = on_preview
        self._statuses = defaultdict(deque)  # For the next sends, by chat.
        self._refusals = defaultdict(deque)  # For the next answers, by chat.
        self._refused_texts = {}
        self._finished = set()
        self._sent_at = {}  # By message id.

    @property
    def previews(self):
        """Those that are showing: when each was sent, by its id."""
        showing = [each["id"] for each in self.sent if each["id"] not in self._finished]
        return {str(message_id): self._sent_at[message_id] for message_id in showing}

    def fail(self, chat_id, error):
        """Have the next send fail once, or have the next answer refused for good."""
        coming = self._refusals if error.startswith("refuse") else self._statuses
        coming[chat_id].append(int(error[-3:]))

    def _status_for(self, chat_id, text):
        """The error that this send gets, if any."""
        is_new_answer = ANSWER.match(text) and text not in (*self._refused_texts, *self.texts)
        if self._refusals[chat_id] and is_new_answer:
            self._refused_texts[text] = self._refusals[chat_id].popleft()
            self._on_refusal(chat_id, text)
        if text in self._refused_texts:
            return self._refused_texts[text]
        return self._statuses[chat_id].popleft() if self._statuses[chat_id] else None

    def _note(self, chat_id, message_id, text, buttons=""):
        if _PREVIEW.match(text) and message_id not in self._sent_at:
            self._on_preview(chat_id, message_id, text)
        self._sent_at.setdefault(message_id, time.monotonic())
        if not (_PREVIEW.match(text) or message_id in self._finished):
            self._finished.add(message_id)
            button = _APPROVE.search(buttons)
            self._on_post(chat_id, text, button and button[1])


class Telegram(_Watched, telegram.FakeTelegram):
    async def write(self, place, person, text, addressed):
        mention = f"@{telegram.BOT['username']} " if addressed and not place.private else ""
        self.say(mention + text, user=person, chat=None if place.private else place.id)

    async def disconnect(self):
        """The poll that would confirm the next update fails."""
        self.faults.setdefault("getUpdates", []).append(telegram.Refusal(502, "Scripted"))

    async def sendMessage(self, chat_id, text, **options):
        if status := self._status_for(int(chat_id), text):
            raise telegram.flood(1) if status == 429 else telegram.Refusal(status, "Scripted")
        sent = await super().sendMessage(chat_id, text, **options)
        self._note(int(chat_id), sent["message_id"], text, options.get("reply_markup", ""))
        return sent

    async def editMessageText(self, chat_id, message_id, text, **options):
        if status := self._refused_texts.get(text):
            raise telegram.Refusal(status, "Scripted")
        edited = await super().editMessageText(chat_id, message_id, text, **options)
        self._note(int(chat_id), int(message_id), text)
        return edited

    async def sendDocument(self, chat_id, document, **options):
        sent = await super().sendDocument(chat_id, document, **options)
        self._note(int(chat_id), sent["message_id"], document.filename)
        return sent


class Discord(_Watched, discord.FakeDiscord):
    async def write(self, place, person, text, addressed):
        mention = f"<@{discord.BOT['id']}> " if addressed and not place.private else ""
        with suppress(ConnectionError):  # The gateway has been killed, and will read it back.
            await self.say(mention + text, user=person, in_guild=not place.private)

    async def disconnect(self):
        """The session ends, and cannot be resumed. What comes meanwhile has to be read back."""
        await self._socket.close(code=4000)

    async def _send(self, request):
        is_text = request.content_type == "application/json"
        text = (await request.json())["content"] if is_text else ""
        status = self._status_for(int(request.match_info["channel"]), text)
        if not status:
            return await super()._send(request)
        if status >= 500:  # It has taken the message, so only the nonce keeps it from doubling.
            await super()._send(request)
        error = {"message": "Scripted", "code": 0, "retry_after": 0.1, "global": False}
        return discord.reply(error, status, Via="1.1 google")

    def _post(self, channel, body):
        message = super()._post(channel, body)
        text = message["content"] or body["attachments"][0]["filename"]
        self._note(channel, message["id"], text, json.dumps(body.get("components")))
        return message

    async def _edit(self, request):
        text = (await request.json())["content"]
        if status := self._refused_texts.get(text):
            return discord.reply({"message": "Scripted", "code": 0}, status)
        response = await super()._edit(request)
        self._note(int(request.match_info["channel"]), request.match_info["id"], text)
        return response
