"""How much one chat's awkward input delays another chat, under a cap on memory."""

import asyncio
import itertools
import os
import resource
import signal
import sqlite3
import statistics
import time
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field

from gateway.envelopes import Chat
from tests.benchmarks import awkward_inputs, rig
from tests.benchmarks.awkward_inputs import AWKWARD, BYSTANDER, SCENES, Model, Telegram
from tests.benchmarks.big_home import add_history
from tests.benchmarks.common import Figure, scratch_home
from tests.fakes.server import until

CAP_MEGABYTES = 1_024
MAX_DELAY = 0.25
PAUSE = 0.03  # Between the bystander's exchanges.
SESSION_EXCHANGES = 200  # Then the bystander starts afresh, so it has no compaction of its own.
SCENE_TIMEOUT = 300
CONTEXT_MESSAGES = 11_000

_numbers = itertools.count(10)


@dataclass
class Outcome:
    """What a scene did to the other chat and to memory, which is that of all our processes."""

    before: float
    peak: float = 0
    after: float = 0
    seconds: float = 0
    delays: list = field(default_factory=list)
    recovered: bool = False  # The awkward chat's next message was answered.

    def __str__(self):
        return (
            f"worst {max(self.delays):.3f} s, median {statistics.median(self.delays):.3f} s of "
            f"{len(self.delays)} in {self.seconds:.1f} s; {self.before:.0f} MB before, "
            f"{self.peak:.0f} at the peak, {self.after:.0f} after{'' if self.recovered else '; STUCK'}"
        )


async def watch_memory(pid, outcome):
    """Note the peak, and kill the daemon beyond the cap, as a control group would."""
    while outcome.peak <= CAP_MEGABYTES:
        outcome.peak = max(outcome.peak, rig.total_megabytes(pid))
        await asyncio.sleep(0.01)
    os.killpg(pid, signal.SIGKILL)


async def chat_on(telegram, outcome):
    loop = asyncio.get_running_loop()
    for number in _numbers:
        start = loop.time()
        if number % SESSION_EXCHANGES == 0:
            telegram.say("/new", user=BYSTANDER)
        try:
            await telegram.seconds_for(number, BYSTANDER, tokens=5)
        finally:  # One that is never answered counts too.
            outcome.delays.append(loop.time() - start)
        await asyncio.sleep(PAUSE)


@asynccontextmanager
async def daemon(home, window=rig.WINDOW):
    async with Telegram() as telegram, Model() as model:
        route = {"provider": "custom", "default": "fake-model", "base_url": model.url}
        route |= {"context_length": window, "stall_seconds": 2}
        settings = {"model": route, "limits": {"messages_per_hour": 10**6}}
        command, env = rig.threadkeep(home.path, telegram.url, model.url, **settings)
        async with rig.launched(command, env, home.path) as pid:
            resource.prlimit(pid, resource.RLIMIT_DATA, (CAP_MEGABYTES * 2**20,) * 2)
            await until(lambda: telegram.poller, 120)
            await telegram.seconds_for(1, BYSTANDER)
            yield telegram, model, pid


@asynccontextmanager
async def watching(telegram, pid, linger=0.2):
    """Have the bystander chat during the block, and `linger` seconds more for background work."""
    outcome = Outcome(before=rig.total_megabytes(pid))
    beside = asyncio.gather(watch_memory(pid, outcome), chat_on(telegram, outcome))
    start = time.monotonic()
    try:
        yield outcome
        outcome.seconds = time.monotonic() - start
        await asyncio.sleep(linger)
        outcome.after = rig.total_megabytes(pid)
    finally:
        beside.cancel()
        with suppress(asyncio.CancelledError):
            await beside


async def play(scene, home, seconds=SCENE_TIMEOUT, **options):
    """Play a scene to a new daemon, while the bystander chats."""
    async with (
        daemon(home, **options) as (telegram, model, pid),
        watching(telegram, pid, linger=2) as outcome,
    ):
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await scene(telegram, model)
                await telegram.converse()
                outcome.recovered = True
    return outcome


async def play_all():
    """Yield each scene's name and outcome."""
    picture = await asyncio.to_thread(awkward_inputs.large_picture)
    for name, scene in (SCENES | {"six pictures": awkward_inputs.album(picture)}).items():
        async with scratch_home() as home:
            yield name, await play(scene, home)
    chat = Chat("telegram", str(AWKWARD))
    async with scratch_home() as home:
        await add_history(home.database, chat, CONTEXT_MESSAGES)
        with closing(sqlite3.connect(home.database)) as database, database:
            database.execute("UPDATE messages SET active = 1, compacted = 0")
        outcome = await play(awkward_inputs.long_context, home, window=4_000_000)
        yield f"a context of {CONTEXT_MESSAGES:,} messages", outcome


async def run(data):
    outcomes = {name: outcome async for name, outcome in play_all()}
    worst = max(max(outcome.delays) for outcome in outcomes.values())
    stuck = sum(not outcome.recovered for outcome in outcomes.values())
    pictures = outcomes["six pictures"]
    return [
        *(Figure(f"Beside {name}", str(outcome)) for name, outcome in outcomes.items()),
        Figure("Worst wait of the other chat", f"{worst:.3f} s", "under 0.25 s", worst < MAX_DELAY),
        Figure("Chats stuck", f"{stuck} of {len(outcomes)}", "none", not stuck),
        Figure(
            "Peak, six pictures", f"{pictures.peak:.0f} MB", "under 600 MB", pictures.peak < 600
        ),
    ]
