"""The Telegram Bot API: offsets that confirm, limits in UTF-16 units, floods and conflicts."""

import asyncio
import itertools
import json
import re
import time
from contextlib import suppress

from aiohttp import web

from tests.fakes import specs
from tests.fakes.server import Server, until

TOKEN = "7000000001:AAFakeTokenFakeTokenFakeTokenFakeTo"
BOT = {"id": 7000000001, "is_bot": True, "first_name": "Keep", "username": "keep_bot"}
USER = 1001


class Refusal(Exception):
    """An error that the Bot API answers with."""

    def __init__(self, code, description, **parameters):
        self.body = {"ok": False, "error_code": code, "description": description}
        if parameters:
            self.body["parameters"] = parameters


def flood(seconds):
    return Refusal(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)


def complaint_about(text, entities):
    length = len(text.encode("utf-16-le")) // 2
    spans = [(e["offset"], e["offset"] + e["length"]) for e in entities]
    rules = {
        "message text is empty": text.strip(),
        "message is too long": length <= 4_096,
        "too many entities": len(entities) <= 100,
        "entity out of bounds": all(0 <= start < end <= length for start, end in spans),
        "entities cross": not any(a < c < b < d for a, b in spans for c, d in spans),
        "wrong URL": all(re.match(r"(?i)https?://\w", e.get("url", "http://a")) for e in entities),
    }
    return next((complaint for complaint, kept in rules.items() if not kept), None)


def complaint_about_keyboard(rows):
    buttons = list(itertools.chain(*rows))
    rules = {
        "reply markup is too long": len(buttons) <= 100 and all(len(row) <= 8 for row in rows),
        "button text is empty": all(button["text"].strip() for button in buttons),
        "BUTTON_DATA_INVALID": all(0 < len(b["callback_data"].encode()) <= 64 for b in buttons),
    }
    return next((complaint for complaint, kept in rules.items() if not kept), None)


class FakeTelegram(Server):
    """A Bot API server that keeps what is sent, and refuses what Telegram would."""

    def __init__(self):
        super().__init__()
        self.pending = []  # Updates not yet confirmed.
        self.sent = []
        self.actions = []
        self.faults = {}  # By method: a `Refusal`, a coroutine function, or None to let one through.
        self.intercept = None  # A proxy. Given method and fields, it may answer in our place.
        self.webhook = False
        self.webhook_error = None  # Why the last post to it failed. A recovery does not clear it.
        self.on_confirm = lambda update: None
        self.update_ids = itertools.count(500)
        self._message_ids = itertools.count(1)
        self._arrived = asyncio.Event()
        self.poller = None  # Stands for the latest getUpdates call, once there has been one.
        self.drafts = []
        self.edits = []
        self.documents = []
        self.commands = []
        self.files = {}  # By id: the bytes, or a coroutine function that gives them.
        self.app.router.add_post("/bot{token}/{method}", self._call)
        self.app.router.add_get("/file/bot{token}/{id}", self._download)

    def say(self, text, user=USER, chat=None, who=None, **fields):
        chat = {"id": chat, "type": "supergroup"} if chat else {"id": user, "type": "private"}
        message = {
            "message_id": next(self._message_ids),
            "date": int(time.time()),
            "chat": chat,
            "from": {"id": user, "is_bot": False, "first_name": "Ada"} | (who or {}),
            **({"text": text} if text is not None else {}),
            **fields,
        }
        return self.deliver({"update_id": next(self.update_ids), "message": message})

    def attach(self, data, kind="document", name="a.txt", size=None):
        """The fields of a message with that file."""
        self.files[file_id := f"file{len(self.files)}"] = data
        file = {"file_id": file_id, "file_unique_id": file_id, "file_size": size or 1}
        extra = {"document": {"file_name": name}, "voice": {"duration": 1}}.get(kind)
        return {kind: file | extra} if extra else {kind: [file | {"width": 9, "height": 9}]}

    def press(self, sent, label, user=USER):
        buttons = itertools.chain(*json.loads(sent["reply_markup"])["inline_keyboard"])
        press = {
            "id": str(next(self._message_ids)),
            "chat_instance": "1",
            "message": self._as_message(sent),
        }
        press |= {"from": {"id": user, "is_bot": False, "first_name": "Ada"}}
        press |= {
            "data": next(button["callback_data"] for button in buttons if button["text"] == label)
        }
        return self.deliver({"update_id": next(self.update_ids), "callback_query": press})

    def deliver(self, update):
        self.pending.append(update)
        self._arrived.set()
        return update

    @property
    def texts(self):
        return [message["text"] for message in self.sent]

    async def ask(self, text, **options):
        before = len(self.sent)
        self.say(text, **options)
        await until(lambda: len(self.sent) > before)
        return self.texts[before]

    async def _call(self, request):
        method = request.match_info["method"]
        fields = dict(await request.post())
        if self.intercept and (response := await self.intercept(method, fields)) is not None:
            return response
        try:
            if request.match_info["token"] != TOKEN:
                raise Refusal(401, "Unauthorized")
            self._check_fields(method, fields)
            if self.faults.get(method) and (fault := self.faults[method].pop(0)):
                raise fault if isinstance(fault, Refusal) else await fault()
            return web.json_response({"ok": True, "result": await getattr(self, method)(**fields)})
        except Refusal as refusal:
            return web.json_response(refusal.body, status=refusal.body["error_code"])

    def _require(self, condition, complaint):
        if not condition:
            self.refused.append(complaint)
            raise Refusal(400, f"Bad Request: {complaint}")

    def _check_fields(self, method, given):
        if spec := specs.load("telegram-bot-api-spec/api.json"):
            self._check_object(spec["types"], spec["methods"][method], given, encoded=True)

    def _check_object(self, types, shape, given, encoded=False):
        fields = {field["name"]: field for field in shape.get("fields", [])}
        self._require(set(given) <= set(fields), f"unknown field in {shape['name']}")
        self._require(
            {n for n, f in fields.items() if f["required"]} <= set(given), "missing field"
        )
        for name, value in given.items():
            kinds = fields[name]["types"]
            if "String" not in kinds:
                self._check_value(types, kinds[0], json.loads(value) if encoded else value)
            elif not encoded:
                self._require(isinstance(value, str), f"{name} must be a string")

    def _check_value(self, types, kind, value):
        if kind.startswith("Array of "):
            for item in value:
                self._check_value(types, kind.removeprefix("Array of "), item)
        elif kind in types:
            self._check_object(types, types[kind], value)
        else:
            plain = {"Integer": int, "Boolean": bool, "String": str}
            self._require(isinstance(value, plain[kind]), f"{value!r} is no {kind}")

    async def getMe(self):
        return BOT

    async def deleteWebhook(self):
        self.webhook = False
        return True

    async def getUpdates(self, offset=0, allowed_updates=None, **options):
        if self.webhook:
            raise Refusal(409, "Conflict: can't use getUpdates method while webhook is active")
        self._require(allowed_updates, "allowed_updates would keep another program's setting")
        for update in [u for u in self.pending if u["update_id"] < int(offset)]:
            self.on_confirm(update)
            self.pending.remove(update)
        self.poller = me = object()
        if not self.pending:
            self._arrived.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), int(options.get("timeout", 0)))
        if self.poller is not me:
            raise Refusal(409, "Conflict: terminated by other getUpdates request")
        return self.pending[:100]

    async def sendMessage(self, chat_id, text, entities="[]", **options):
        self._require(not (complaint := complaint_about(text, json.loads(entities))), complaint)
        rows = json.loads(options.get("reply_markup", "{}")).get("inline_keyboard", [])
        self._require(not (complaint := complaint_about_keyboard(rows)), complaint)
        sent = {"chat_id": int(chat_id), "id": next(self._message_ids), "text": text}
        self.sent.append(sent | {"entities": json.loads(entities), **options})
        return self._as_message(sent)

    def _as_message(self, sent):
        chat = {"id": sent["chat_id"], "type": "private" if sent["chat_id"] > 0 else "supergroup"}
        return {"message_id": sent["id"], "date": 1, "chat": chat, "text": sent.get("text")}

    def _find(self, chat_id, message_id):
        for sent in self.sent:
            if (sent["chat_id"], sent["id"]) == (int(chat_id), int(message_id)):
                return sent
        raise Refusal(400, "Bad Request: message to edit not found")

    async def editMessageText(self, chat_id, message_id, text, entities="[]"):
        self._require(not (complaint := complaint_about(text, json.loads(entities))), complaint)
        sent = self._find(chat_id, message_id)
        new = {"text": text, "entities": json.loads(entities)}
        if sent | new == sent:
            raise Refusal(400, "Bad Request: message is not modified")
        sent |= new
        self.edits.append(text)
        return self._as_message(sent)

    async def deleteMessage(self, chat_id, message_id):
        self.sent.remove(self._find(chat_id, message_id))
        return True

    async def sendMessageDraft(self, chat_id, draft_id, text, entities="[]", **options):
        self._require(int(chat_id) > 0 and int(draft_id), "drafts are for private chats")
        self._require(not (complaint := complaint_about(text, json.loads(entities))), complaint)
        self.drafts.append(text)
        return True

    async def sendDocument(self, chat_id, document, **options):
        self._require(data := document.file.read(), "file must be non-empty")
        self.documents.append((document.filename, data))
        return self._as_message({"chat_id": int(chat_id), "id": next(self._message_ids)})

    async def getFile(self, file_id):
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": file_id}

    async def _download(self, request):
        data = self.files[request.match_info["id"]]
        return web.Response(body=await data() if callable(data) else data)

    async def setMyCommands(self, commands):
        self.commands = json.loads(commands)
        self._require(
            all(re.fullmatch("[a-z0-9_]{1,32}", c["command"]) for c in self.commands),
            "BOT_COMMAND_INVALID",
        )
        return True

    async def setWebhook(self, **settings):
        self._require(re.fullmatch(r"[\w-]{1,256}", settings["secret_token"]), "bad secret token")
        self.webhook = settings
        return True

    async def getWebhookInfo(self):
        info = {"url": self.webhook["url"] if self.webhook else "", "has_custom_certificate": False}
        if self.webhook_error:
            info |= {"last_error_date": int(time.time()), "last_error_message": self.webhook_error}
        return info | {"pending_update_count": len(self.pending)}

    async def answerCallbackQuery(self, callback_query_id):
        return True

    async def sendChatAction(self, chat_id, action, **options):
        self.actions.append((int(chat_id), action))
        return True
