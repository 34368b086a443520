"""Streaming in a busy group, which Telegram allows 20 messages a minute: do answers wait?"""

import asyncio
import itertools
import json
import math
import re
import time
from collections import deque

from aiohttp import web

from tests.benchmarks import rig
from tests.benchmarks.common import Figure, scratch_home
from tests.fakes.server import until

GROUP = -100
MESSAGES_A_MINUTE = 20
DURATION = 90
# Seconds between two turns, seconds that a reply streams, and the topics that take turns.
SCENES = [(3.5, 3, 1), (3.5, 12, 4), (15, 40, 3)]


class Telegram(rig.Telegram):
    """A Telegram that refuses a group's messages and edits beyond its limit."""

    def __init__(self):
        super().__init__()
        self.latest = deque([-math.inf], maxlen=MESSAGES_A_MINUTE)
        self.previews = 0
        self.refused = 0

    async def _call(self, request):
        fields = await request.post()
        if fields.get("chat_id") != str(GROUP) or "text" not in fields:
            return await super()._call(request)
        now = time.monotonic()
        if now < self.latest[0] + 60:
            self.refused += 1
            wait = {"retry_after": math.ceil(self.latest[0] + 60 - now)}
            body = {"ok": False, "error_code": 429, "description": "Too many", "parameters": wait}
            return web.json_response(body, status=429)
        self.latest.append(now)
        self.previews += fields["text"].endswith("…")
        return await super()._call(request)


class Model(rig.Model):
    """A model that streams ten words a second, and notes when each answer ends."""

    def __init__(self, seconds):
        super().__init__()
        self.words = round(10 * seconds)
        self.ended = {}

    async def _answer(self, request):
        number = int(re.findall(r"question(\d+)end", await request.text())[-1])
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(self.words):
            await response.write(_frame("word "))
            await asyncio.sleep(0.1)
        self.ended[number] = time.perf_counter()
        await response.write(_frame(f"answer{number}end", "stop") + b"data: [DONE]\n\n")
        return response


def _frame(text, finish_reason=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


async def play(interval, reply_seconds, topics):
    async with scratch_home() as home, Telegram() as telegram, Model(reply_seconds) as model:

        async def wait_after_model(number, topic):
            await asyncio.sleep(number * interval)
            answered = telegram.answered.setdefault(number, asyncio.Future())
            place = {"chat": GROUP, "message_thread_id": topic, "is_topic_message": True}
            telegram.say(f"@keep_bot question{number}end", user=rig.USERS[0], **place)
            return await answered - model.ended[number]

        command, env = rig.threadkeep(home.path, telegram.url, model.url)
        async with rig.launched(command, env, home.path), asyncio.timeout(5 * DURATION):
            await until(lambda: telegram.poller, 120)
            turns = range(round(DURATION / interval))
            topic_ids = itertools.cycle(range(2, 2 + topics))
            waits = await asyncio.gather(*map(wait_after_model, turns, topic_ids))
    return Figure(
        f"Longest wait of an answer, with a turn every {interval} s in {topics} topics",
        f"{max(waits):.2f} s of {len(waits)}; {telegram.previews} previews, "
        f"{telegram.refused} calls refused",
        "under 1 s, and none refused",
        max(waits) < 1 and not telegram.refused,
    )


async def run(data):
    return await asyncio.gather(*itertools.starmap(play, SCENES))
