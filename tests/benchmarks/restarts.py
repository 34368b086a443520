"""Two gateways and two workers under load, while their PostgreSQL server crashes and restarts."""

import asyncio
import random
import re
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

import psycopg

from tests.benchmarks.common import Figure, scratch_home
from tests.fakes.models import FakeModel, call
from tests.fakes.server import until
from tests.fakes.telegram import FakeTelegram
from tests.postgres import postgres_server
from tests.support import configure, daemon

CHATS = range(1_001, 1_031)
RESTARTS = 20
STUCK_SECONDS = 60  # Twice `worker.dead_after_seconds`.
_MARK = re.compile(r"m\d+x")
_REPEATS = """
SELECT count(*) - count(DISTINCT (role, content)) FROM messages
WHERE original_id IS NULL AND role IN ('user', 'assistant') AND content ~ 'm[0-9]+x'
"""


class Load:
    """Each chat writes again as soon as it is answered. Every other turn calls a tool."""

    def __init__(self, telegram, seed):
        self.chance = random.Random(seed)
        self.sent = 0
        self.answered = Counter()  # By chat.
        self.at_once = 0  # Model calls that began while another ran for the same message.
        self.is_over = False
        self._telegram = telegram
        self._running = set()

    async def chat(self, user):
        while not self.is_over:
            self.sent += 1
            reply, before = f"m{self.sent}x done", len(self._telegram.sent)
            self._telegram.say(f"m{self.sent}x", user=user)
            while not any(m["text"] == reply for m in self._telegram.sent[before:]):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            self.answered[user] += 1

    async def respond(self, seen):
        mark = _MARK.findall(seen.text)[-1]
        self.at_once += mark in self._running
        self._running.add(mark)
        try:
            await asyncio.sleep(self.chance.uniform(0, 0.5))
        finally:
            self._running.discard(mark)
        if seen.last.role != "result" and int(mark[1:-1]) % 2:
            return call("list_files")
        return f"{mark} done"

    async def count_stuck(self):
        """How many chats do not get two more answers in time. The first may have been ready."""
        before = self.answered.copy()

        def stuck():
            return sum(self.answered[user] < before[user] + 2 for user in CHATS)

        with suppress(TimeoutError):
            await until(lambda: not stuck(), STUCK_SECONDS)
        return stuck()


async def survive(home, model, telegram, server, restarts, seed=0):
    url, load = server.new_database(), Load(telegram, seed)
    model.otherwise = load.respond
    configure(
        home,
        model,
        "anthropic",
        telegram,
        access={"telegram": {"allowed_users": list(CHATS)}},
        database={"url": url},
        chat={"streaming": False},
        limits={"messages_per_hour": 100_000},
    )
    stuck, slowest = 0, 0
    async with AsyncExitStack() as stack:
        for command in ("run", "run", "worker", "worker"):
            await stack.enter_async_context(daemon(home, command))
        log = home.path / "daemon.log"
        await until(lambda: len(re.findall("taking jobs|Standing by", log.read_text())) == 4, 120)
        chats = [asyncio.create_task(load.chat(user)) for user in CHATS]
        for chat in chats:
            stack.callback(chat.cancel)
        await load.count_stuck()
        for _ in range(restarts):
            await asyncio.sleep(load.chance.uniform(0, 1))
            await asyncio.to_thread(server.start, "restart")
            start = time.monotonic()
            stuck += await load.count_stuck()
            slowest = max(slowest, time.monotonic() - start)
            model.requests.clear()
        load.is_over = True
        _, unanswered = await asyncio.wait(chats, timeout=STUCK_SECONDS)

    with psycopg.connect(url) as link:
        [stored_twice] = link.execute(_REPEATS).fetchone()
    faults = {
        "chats stuck": stuck,
        "messages unanswered": len(unanswered),
        "other or repeated replies": len(telegram.sent) - load.answered.total(),
        "turns run twice at once": load.at_once,
        "messages stored twice": stored_twice,
        "requests refused": len(model.refused),
    }
    return load.sent, slowest, faults


async def run(data):
    with postgres_server() as server:
        async with scratch_home() as home, FakeModel() as model, FakeTelegram() as telegram:
            home.create()
            sent, slowest, faults = await survive(home, model, telegram, server, RESTARTS)
    counts = ", ".join(f"{count} {name}" for name, count in faults.items())
    value = f"{sent} messages, {counts}; every chat had two more answers within {slowest:.0f} s"
    return [Figure(f"{RESTARTS} database restarts", value, "none", not any(faults.values()))]
