"""Discord's REST API and its gateway, over a real websocket. A fresh identify replays nothing."""

import itertools
import json
import time

import jsonschema
from aiohttp import web

from tests.fakes import specs
from tests.fakes.server import Server, until

TOKEN = "fake-discord-token-0123456789"
USER = 2002
GUILD = 3003
CHANNEL = 4004
THREAD = 5005
ROLE = 6006
BOT = {"id": "9009", "username": "keep", "discriminator": "0", "avatar": None, "bot": True}
PRIVILEGED_INTENTS = 1 << 1 | 1 << 8 | 1 << 15
EPOCH = 1_420_070_400_000

TEXT_CHANNEL = {"id": str(CHANNEL), "type": 0, "name": "general", "position": 0}
THREAD_CHANNEL = {
    "id": str(THREAD),
    "parent_id": str(CHANNEL),
    "owner_id": str(USER),
    "name": "t",
    "type": 11,
    "message_count": 0,
    "member_count": 0,
    "thread_metadata": {
        "archived": False,
        "auto_archive_duration": 60,
        "archive_timestamp": "2026-01-01T00:00:00+00:00",
    },
}
ROLE_DATA = {"id": str(ROLE), "name": "crew", "permissions": "0", "colors": {"primary_color": 0}}


def member(*roles):
    return {"roles": list(map(str, roles)), "joined_at": None, "flags": 0}


def with_text_ids(value):
    """Discord also takes ids as numbers, which is how the library sends some."""
    if isinstance(value, dict):
        return {
            k: str(v) if k.endswith("id") and isinstance(v, int) else with_text_ids(v)
            for k, v in value.items()
        }
    return list(map(with_text_ids, value)) if isinstance(value, list) else value


def reply(body, status=200, **headers):
    """The library insists on this content type, with no charset."""
    headers["Content-Type"] = "application/json"
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)


def rate_limit(seconds):
    body = {"message": "You are being rate limited.", "retry_after": seconds, "global": False}
    return reply(body, 429, Via="1.1 google")


def person(user, bot=False):
    return {"id": str(user), "username": "grace", "discriminator": "0", "avatar": None, "bot": bot}


def direct_channel(user):
    return user + 100_000


def complaint_about_buttons(rows):
    buttons = [button for row in rows for button in row["components"]]
    ids = [button["custom_id"] for button in buttons]
    rules = {
        "at most 5 rows of 1 to 5": len(rows) <= 5
        and all(0 < len(row["components"]) <= 5 for row in rows),
        "label must have 1 to 80 characters": all(0 < len(b["label"]) <= 80 for b in buttons),
        "custom_id must have 1 to 100 characters": all(0 < len(each) <= 100 for each in ids),
        "custom_id cannot be duplicated": len(set(ids)) == len(ids),
    }
    return next((complaint for complaint, kept in rules.items() if not kept), None)


class FakeDiscord(Server):
    """Discord's REST API and websocket, which keep what is sent and refuse what Discord would."""

    def __init__(self):
        super().__init__()
        self.history = []
        self.sent = []
        self.typing = []
        self.faults = []  # For each coming send: None, or a status to fail with after taking it.
        self.intercept = None  # A proxy. Given a request to the API, it may answer in our place.
        self.members = {}  # By user: what `member` gives.
        self.close_with = None
        self.identified = 0
        self.may_listen = False  # Message Content Intent, in the Developer Portal.
        self.needs_shards = False
        self.frozen = False  # The gateway has stopped answering, and does not hang up.
        self.commands = []
        self.deferred = []
        self.expired = set()
        self.edits = []
        self.uploads = []
        self.files = {}
        self._socket = None
        self._sequence = itertools.count(1)
        self._nonces = {}
        self.app.middlewares.append(self._authorised)
        for method, path, handler in [
            ("GET", "/users/@me", self._me),
            ("GET", "/gateway/bot", self._shards),
            ("GET", "/oauth2/applications/@me", self._application),
            ("POST", "/users/@me/channels", self._open_direct),
            ("GET", "/guilds/{guild}", self._guild),
            ("GET", "/guilds/{guild}/members/{user}", self._member),
            ("GET", "/channels/{channel}", self._channel),
            ("GET", "/channels/{channel}/messages", self._read),
            ("POST", "/channels/{channel}/messages", self._send),
            ("POST", "/channels/{channel}/typing", self._type),
            ("GET", "/channels/{channel}/messages/{id}", self._fetch),
            ("PATCH", "/channels/{channel}/messages/{id}", self._edit),
            ("DELETE", "/channels/{channel}/messages/{id}", self._delete),
            ("PUT", "/applications/{application}/commands", self._publish),
            ("POST", "/interactions/{id}/{token}/callback", self._defer),
            ("POST", "/webhooks/{application}/{token}", self._follow_up),
        ]:
            self.app.router.add_route(method, f"/api/v10{path}", handler)
        self.app.router.add_get("/gateway", self._gateway)
        self.app.router.add_get("/cdn/{name}", self._download)

    @property
    def gateway_url(self):
        return f"{self.url.replace('http', 'ws')}/gateway"

    @property
    def texts(self):
        return [message["content"] for message in self.sent]

    async def say(self, text, user=USER, in_guild=False, bot=False, **fields):
        """`in_guild` is True, or the id of a thread."""
        channel = {False: direct_channel(user), True: CHANNEL}.get(in_guild, in_guild)
        message = self._message(channel, person(user, bot), text)
        message |= fields
        if self._socket is not None and not self._socket.closed and not self.frozen:
            hidden = in_guild and not (self._reads_all or message["mentions"])
            seen = message | ({"content": ""} if hidden else {})
            await self.dispatch(
                "MESSAGE_CREATE", seen | ({"guild_id": str(GUILD)} if in_guild else {})
            )
        return message

    def attach(self, name, data, kind="text/plain"):
        self.files[name] = data
        url = f"{self.url}/cdn/{name}"
        file = {"id": "1", "filename": name, "size": len(data), "content_type": kind}
        return {"attachments": [file | {"url": url, "proxy_url": url}]}

    async def interact(self, user=USER, in_guild=False, **data):
        """A slash command by `name` and `options`, or a button by `custom_id`. Gives its token."""
        number = self._message(0, person(user), "")["id"]
        kinds = (3, {"component_type": 2}) if "custom_id" in data else (2, {"id": "1", "type": 1})
        channel = {"id": str(direct_channel(user)), "type": 1, "recipients": [person(user)]}
        about = {"id": number, "application_id": BOT["id"], "token": f"token{number}", "version": 1}
        about |= {"channel": channel, "user": person(user), "attachment_size_limit": 10**7}
        if in_guild:
            about["channel"] = TEXT_CHANNEL
            about |= {"guild_id": str(GUILD), "member": member() | {"user": about.pop("user")}}
        await self.dispatch(
            "INTERACTION_CREATE", about | {"type": kinds[0], "data": kinds[1] | data}
        )
        return about["token"]

    async def ask(self, text, **options):
        before = len(self.sent)
        await self.say(text, **options)
        await until(lambda: len(self.sent) > before)
        return self.texts[before]

    async def hang_up(self, code):
        socket = self._socket
        self._socket = None
        await socket.close(code=code)

    def _message(self, channel, author, text):
        snowflake = (int(time.time() * 1_000) - EPOCH << 22) + len(self.history)
        message = {
            "id": str(snowflake),
            "channel_id": str(channel),
            "author": author,
            "content": text,
            "mentions": [BOT] if f"<@{BOT['id']}>" in text else [],
            "timestamp": "2026-01-01T00:00:00+00:00",
            "edited_timestamp": None,
            "type": 0,
            **dict.fromkeys(["tts", "mention_everyone", "pinned"], False),
            **{key: [] for key in ("mention_roles", "attachments", "embeds")},
        }
        self.history.append(message)
        return message

    @web.middleware
    async def _authorised(self, request, handler):
        is_intercepted = self.intercept and request.path.startswith("/api")
        if is_intercepted and (response := await self.intercept(request)) is not None:
            return response
        needs_token = request.path.startswith("/api") and "token" not in request.match_info
        if needs_token and request.headers.get("Authorization") != f"Bot {TOKEN}":
            return reply({"message": "401: Unauthorized", "code": 0}, 401)
        return await handler(request)

    async def _shards(self, request):
        limit = {"total": 1_000, "remaining": 999, "reset_after": 1, "max_concurrency": 1}
        return reply({"url": self.gateway_url, "shards": 1, "session_start_limit": limit})

    async def _me(self, request):
        return reply(BOT)

    async def _application(self, request):
        about = {"id": BOT["id"], "name": "keep", "description": "", "icon": None, "verify_key": ""}
        about["flags"] = 1 << 19 if self.may_listen else 0
        return reply(
            about | {"bot_public": False, "bot_require_code_grant": False, "owner": person(1)}
        )

    async def _open_direct(self, request):
        user = int((await request.json())["recipient_id"])
        return reply({"id": str(direct_channel(user)), "type": 1, "recipients": [person(user)]})

    async def _guild(self, request):
        return reply({"id": str(GUILD), "name": "g", "roles": [ROLE_DATA]})

    async def _member(self, request):
        user = int(request.match_info["user"])
        if user not in self.members:
            return reply({"message": "Unknown Member", "code": 10007}, 404)
        return reply(self.members[user] | {"user": person(user)})

    async def _channel(self, request):
        channel = THREAD_CHANNEL if request.match_info["channel"] == str(THREAD) else TEXT_CHANNEL
        return reply(channel | {"guild_id": str(GUILD)})

    async def _read(self, request):
        channel = request.match_info["channel"]
        after = int(request.query["after"])
        found = [m for m in self.history if m["channel_id"] == channel and int(m["id"]) > after]
        if not self.may_listen and channel in (str(CHANNEL), str(THREAD)):
            found = [m if m["mentions"] else m | {"content": ""} for m in found]
        return reply(found[: int(request.query["limit"])][::-1])

    async def _type(self, request):
        self.typing.append(int(request.match_info["channel"]))
        return web.Response(status=204)

    async def _body(self, request, path, method="post"):
        if request.content_type == "multipart/form-data":
            form = await request.post()
            body = json.loads(form["payload_json"])
            file = form["files[0]"]
            self.uploads.append((file.filename, file.file.read()))
        else:
            body = await request.json()
        if complaint := self._complaint(body, path, method):
            self.refused.append(complaint)
            raise web.HTTPBadRequest(text=complaint)
        return body

    def _complaint(self, body, path, method):
        if "messages" in path or "webhooks" in path:
            text = body.get("content") or ""
            if not (text.strip() or body.get("attachments")) or len(text) > 2_000:
                return "content must have 1 to 2000 characters"
            if len(str(body.get("nonce", ""))) > 25:
                return "nonce must be 25 or fewer in length"
            if body.get("allowed_mentions") != {"parse": []}:
                return "this could ping everyone"
            if complaint := complaint_about_buttons(body.get("components") or []):
                return complaint
        if spec := specs.load("discord-api-spec/openapi.json"):
            schema = spec["paths"][path][method]["requestBody"]["content"]["application/json"][
                "schema"
            ]
            validator = jsonschema.Draft202012Validator(schema | {"components": spec["components"]})
            return next(
                (error.message for error in validator.iter_errors(with_text_ids(body))), None
            )
        return None

    async def _send(self, request):
        body = await self._body(request, "/channels/{channel_id}/messages")
        nonce = body.get("nonce") if body.get("enforce_nonce") else object()
        if nonce not in self._nonces:
            self._nonces[nonce] = self._post(int(request.match_info["channel"]), body)
        if self.faults and (status := self.faults.pop(0)):
            return reply({"message": "scripted failure", "code": 0}, status)
        return reply(self._nonces[nonce])

    def _post(self, channel, body):
        message = self._message(channel, BOT, body.get("content") or "")
        if message["content"]:
            self.sent.append(body | {"channel": channel, "id": message["id"]})
        return message

    def _stored(self, request):
        wanted = request.match_info["channel"], request.match_info["id"]
        for message in self.history:
            if (message["channel_id"], message["id"]) == wanted:
                return message
        raise web.HTTPNotFound

    async def _fetch(self, request):
        return reply(self._stored(request))

    async def _edit(self, request):
        body = await self._body(request, "/channels/{channel_id}/messages/{message_id}", "patch")
        next(sent for sent in self.sent if sent["id"] == request.match_info["id"]).update(body)
        self.edits.append(body["content"])
        return reply(self._stored(request))

    async def _delete(self, request):
        self.sent[:] = [sent for sent in self.sent if sent["id"] != request.match_info["id"]]
        return web.Response(status=204)

    async def _publish(self, request):
        self.commands = await self._body(request, "/applications/{application_id}/commands", "put")
        return reply([])

    async def _defer(self, request):
        body = await self._body(
            request, "/interactions/{interaction_id}/{interaction_token}/callback"
        )
        self.deferred.append(request.match_info["token"])
        return reply({"interaction": {"id": request.match_info["id"], "type": body["type"]}})

    async def _follow_up(self, request):
        body = await self._body(request, "/webhooks/{webhook_id}/{webhook_token}")
        token = request.match_info["token"]
        if token not in self.deferred or token in self.expired:
            return reply({"message": "Invalid Webhook Token", "code": 50027}, 401)
        return reply(self._post(0, body | {"token": token}))

    async def _download(self, request):
        return web.Response(body=self.files[request.match_info["name"]])

    async def dispatch(self, event, data):
        await self._socket.send_json({"op": 0, "t": event, "s": next(self._sequence), "d": data})

    async def _gateway(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41_250}})
        async for frame in socket:
            match json.loads(frame.data):
                case {"op": 1}:
                    await socket.send_json({"op": 11})
                case {"op": 6}:
                    await socket.send_json({"op": 9, "d": False})
                case {"op": 2, "d": identify}:
                    await self._identify(socket, identify)
        return socket

    async def _identify(self, socket, identify):
        if self.needs_shards and "shard" not in identify:
            await socket.close(code=4011)
            return
        if self.close_with or identify["intents"] & PRIVILEGED_INTENTS & ~(self.may_listen << 15):
            await socket.close(code=self.close_with or 4014)
            return
        self._socket = socket
        self.frozen = False
        self._reads_all = identify["intents"] & 1 << 15
        self.identified += 1
        ready = {
            "user": BOT,
            "session_id": "s",
            "shard": identify.get("shard"),
            "resume_gateway_url": self.gateway_url,
        }
        guild = {"id": str(GUILD), "unavailable": True}
        await self.dispatch(
            "READY", ready | {"guilds": [guild], "application": {"id": BOT["id"], "flags": 0}}
        )
        last = [m["id"] for m in self.history if m["channel_id"] == str(CHANNEL)]
        channel = TEXT_CHANNEL | {"permission_overwrites": []}
        channel |= {"last_message_id": last[-1] if last else None}
        await self.dispatch(
            "GUILD_CREATE",
            guild
            | {
                "unavailable": False,
                "name": "g",
                "channels": [channel],
                "threads": [THREAD_CHANNEL],
                "roles": [ROLE_DATA],
            },
        )
