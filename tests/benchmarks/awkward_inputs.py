"""What one chat can send, or be sent, that is hard on the daemon. Each ends once it is dealt with."""

import asyncio
import io
import itertools
import json
import random

from aiohttp import web
from PIL import Image

from tests.benchmarks import rig
from tests.fakes.server import until
from tests.support import prose

BYSTANDER, AWKWARD, *OTHERS = rig.USERS[:10]
PICTURE_SIDE = 8_900

_numbers = itertools.count(1_000_000)


class Telegram(rig.Telegram):
    """A Telegram whose calls for one chat can be made to fail, and that keeps what it takes."""

    def __init__(self):
        super().__init__()
        self.texts_for_awkward = []
        self.fault = None  # A coroutine function of the method and chat, which may give a response.

    async def _call(self, request):
        method = request.match_info["method"]
        fields = dict(await request.post())
        chat = int(fields.get("chat_id", 0))
        if self.fault and chat != BYSTANDER and (answer := await self.fault(method, chat)):
            return answer
        if method == "getFile":
            return web.json_response({"ok": True, "result": await self.getFile(**fields)})
        if method == "sendDocument":
            self.texts_for_awkward.append(f"file {fields['document'].filename}")
            sent = self._as_message({"chat_id": chat, "id": next(self._message_ids)})
            return web.json_response({"ok": True, "result": sent})
        if chat == AWKWARD and method == "sendMessage":
            self.texts_for_awkward.append(fields["text"])
        return await super()._call(request)

    async def converse(self, text="", user=AWKWARD, **fields):
        """Send a message, and wait for the model's answer to it."""
        number = next(_numbers)
        answered = self.answered.setdefault(number, asyncio.Future())
        self.say(f"{text} question{number}end", user=user, **fields)
        await answered

    async def command(self, text, seconds=600):
        before = len(self.texts_for_awkward)
        self.say(text, user=AWKWARD)
        await until(lambda: len(self.texts_for_awkward) > before, seconds)
        return self.texts_for_awkward[before]


class Model(rig.Model):
    """A model that streams `script` to the next request that says "play the script"."""

    def __init__(self):
        super().__init__()
        self.script = None  # Deltas, and seconds to pause between them.
        self.pictures = 0

    async def _answer(self, request):
        body = await request.read()
        self.pictures = max(self.pictures, body.count(b"data:image/"))
        if self.script is None or b"play the script" not in body:
            return await super()._answer(request)
        script, self.script = self.script, None
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for step in script:
            if isinstance(step, dict):
                await response.write(_frame({"delta": step}))
            else:
                await asyncio.sleep(step)
        await response.write(_frame({"delta": {}, "finish_reason": "stop"}) + b"data: [DONE]\n\n")
        return response


def _frame(choice):
    return f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n".encode()


def _refusal(status, **parameters):
    body = {"ok": False, "error_code": status, "description": "Refused", "parameters": parameters}
    return web.json_response(body, status=status)


def _reply(*script):
    async def scene(telegram, model):
        model.script = script
        await telegram.command("play the script")
        assert model.script is None, "The model was not asked for its script."

    return scene


def _paste(text):
    async def scene(telegram, model):
        await telegram.converse(text[:999_000])

    return scene


async def _paste_in_parts(telegram, model):
    text = prose(260_000)
    for start in range(0, 240 * 4_096, 4_096):
        telegram.say(text[start : start + 4_096], user=AWKWARD)
    await telegram.converse()


def _one_failure(failing, response):
    async def scene(telegram, model):
        async def fault(method, chat):
            if method == failing:
                telegram.fault = None
                return response()

        telegram.fault = fault
        telegram.say("hello", user=AWKWARD)
        await until(lambda: telegram.fault is None)

    return scene


async def _flood_wait(telegram, model):
    async def fault(method, chat):
        return _refusal(429, retry_after=3) if chat else None

    telegram.fault = fault
    telegram.say("hello", user=AWKWARD)
    await asyncio.sleep(4)
    telegram.fault = None


async def _hanging_sends(telegram, model):
    async def fault(method, chat):
        await asyncio.sleep(5 if chat else 0)

    telegram.fault = fault
    await asyncio.gather(*(telegram.converse(user=user) for user in OTHERS))
    telegram.fault = None


async def _unparsable_update(telegram, model):
    telegram.say("hello", user=AWKWARD, entities=[{"offset": 0}])


async def _overheard_flood(telegram, model):
    for number in range(1_000):
        telegram.say(prose(30, number), user=AWKWARD, chat=-5)
        await asyncio.sleep(0.005)


def large_picture():
    Image.new("RGB", (PICTURE_SIDE, PICTURE_SIDE), "teal").save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


def album(picture):
    async def scene(telegram, model):
        for _ in range(6):
            file = telegram.attach(picture, name="a.png", size=len(picture))
            telegram.say(None, user=AWKWARD, media_group_id="album", **file)
        await until(lambda: model.pictures == 6, 300)

    return scene


async def long_context(telegram, model):
    for _ in range(20):
        await telegram.converse()


def _call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": function}]}


def _streamed(text, piece, pause):
    pieces = ({"content": text[start : start + piece]} for start in range(0, len(text), piece))
    return [step for each in pieces for step in (each, pause)]


_MARKDOWN = "Some **bold** and `code`, with a [link](https://example.org).\n\n- an item\n" * 3_600
_CHINESE = "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x9FA5), k=1_000_000)))

SCENES = {
    "a reply of 500 asterisks, a word and 500 more": _reply(
        {"content": f"{'*' * 500}a{'*' * 500}"}
    ),
    "a reply with 60,000 newlines": _reply({"content": "a" + "\n" * 60_000 + "b"}),
    "a streamed reply of 264,000 characters": _reply(*_streamed(_MARKDOWN[:264_000], 200, 0.004)),
    "a stream that stalls before any text": _reply(60),
    "413 for one send": _one_failure("sendMessage", lambda: web.Response(status=413, text="Large")),
    "404 for one send": _one_failure("sendMessage", lambda: _refusal(404)),
    "429 for one chat": _flood_wait,
    "eight sends that hang": _hanging_sends,
    "an update that cannot be parsed": _unparsable_update,
    "a pattern that is huge once compiled": _reply(
        _call("search_files", pattern="(?:(?:a{1000}){1000}){3}")
    ),
    "a paste of 1,000,000 characters": _paste(prose(260_000)),
    "the same in 240 parts": _paste_in_parts,
    "the same as one word": _paste("a" * 1_000_000),
    "the same in Chinese": _paste(_CHINESE),
    "1,000 overheard messages in five seconds": _overheard_flood,
}
