"""Threadkeep, Hermes Agent and nanobot side by side, each with its default settings.

The peers contact outside hosts, so this runs only where there is nothing but loopback.
THREADKEEP_PEERS names a folder with their virtual environments, `hermes` and `nanobot`, and a
`tiktoken` cache that holds `cl100k_base`.
"""

import asyncio
import os
import socket
from pathlib import Path
from statistics import median

from tests.benchmarks.common import Figure, scratch_home
from tests.benchmarks.rig import (
    USERS,
    WINDOW,
    cpu_seconds,
    megabytes,
    started,
    threadkeep,
    total_megabytes,
    write,
)
from tests.fakes import discord as fake_discord
from tests.fakes.server import until
from tests.fakes.telegram import TOKEN

CHATS = 200
_LAUNCH_NANOBOT = """
import os
from telegram.ext import ApplicationBuilder as Builder
build = Builder.build
Builder.build = lambda self: build(self.base_url(os.environ["BOT_API"]))
from nanobot.cli.entry import main
main()
"""


def hermes(home, telegram, model, window=WINDOW, **more):
    route = {
        "provider": "custom",
        "default": "fake-model",
        "base_url": f"{model}/v1",
        "api_key": "fake",
    }
    # Naming an address only skips a look-up. It is never dialled.
    extra = {
        "base_url": f"{telegram}/bot",
        "base_file_url": f"{telegram}/file/bot",
        "fallback_ips": ["149.154.167.220"],
    }
    settings = {
        "model": route | {"context_length": window},
        "platforms": {"telegram": {"enabled": True, "extra": extra}},
        "security": {"allow_lazy_installs": False, "tirith_enabled": False},
        "model_catalog": {"enabled": False},
    }
    write(home / "config.yaml", settings | more)
    write(home / "models_dev_cache.json", {"stub": {"id": "stub", "models": {}}})
    write(home / "cache/openrouter_model_metadata.json", {"stub": {"context_length": 1_000}})
    return [peers() / "hermes/bin/hermes", "gateway", "run"], {
        "HERMES_HOME": str(home),
        "TELEGRAM_BOT_TOKEN": TOKEN,
        "TELEGRAM_ALLOWED_USERS": ",".join(map(str, USERS)),
        "HERMES_DISABLE_LAZY_INSTALLS": "1",
        "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "1",
    }


def nanobot(home, telegram, model):
    settings = {
        "agents": {
            "defaults": {"model": "fake-model", "provider": "custom", "contextWindowTokens": WINDOW}
        },
        "providers": {"custom": {"apiKey": "fake", "apiBase": f"{model}/v1"}},
        "channels": {
            "telegram": {"enabled": True, "token": TOKEN, "allowFrom": list(map(str, USERS))}
        },
    }
    write(home / ".nanobot/config.json", settings)
    command = [peers() / "nanobot/bin/python", "-c", _LAUNCH_NANOBOT, "gateway"]
    return command, {"BOT_API": f"{telegram}/bot", "TIKTOKEN_CACHE_DIR": str(peers() / "tiktoken")}


def peers():
    return Path(os.environ["THREADKEEP_PEERS"]).absolute()


async def measure(program):
    found = {}
    async with (
        scratch_home() as home,
        started(program, home.path) as (telegram, model, pid, found["start"]),
    ):
        await asyncio.sleep(1)
        found["memory"], seconds = megabytes(pid), []
        for number in range(2, 226):
            if number == 201:  # The chat has 400 messages.
                before, seconds = cpu_seconds(pid), []
            seconds.append(await asyncio.wait_for(telegram.seconds_for(number), 60))
            await asyncio.sleep(0.2 if number > 199 else 0.02)
        found["cpu"], found["reply"] = (
            (cpu_seconds(pid) - before) / len(seconds) * 1_000,
            median(seconds) * 1_000,
        )

        model.delay = 1
        asking = [asyncio.create_task(telegram.seconds_for(user, user)) for user in USERS[1:]]
        done, left = await asyncio.wait(asking, timeout=180)
        for task in left:
            task.cancel()
        found["crowd"], found["answered"] = (
            180 if left else max(task.result() for task in done),
            len(done),
        )
    return found


async def our_memory():
    async with scratch_home() as home, fake_discord.FakeDiscord() as discord:
        access = {
            "token": fake_discord.TOKEN,
            "base_url": discord.url,
            "gateway_url": discord.gateway_url,
        }
        async with started(threadkeep, home.path, discord=access) as (_, _, pid, _):
            await until(lambda: discord.identified)
            both = megabytes(pid)
    async with scratch_home() as home, started(threadkeep, home.path) as (telegram, _, pid, _):
        for number in range(2, 100):
            await telegram.seconds_for(number, tokens=900)
            await asyncio.sleep(0.05)
        assert "session:compress" in (home.path / "output.log").read_text()
        return f"{both:.0f} MB and {total_megabytes(pid):.0f} MB"


MEASURES = {
    "cpu": ("CPU for a turn in a 400-message chat, ms", 0.20),
    "reply": ("Message to reply, median, ms", 0.25),
    "crowd": (f"{CHATS} chats at once, s", 0.20),
    "start": ("Start to first reply, s", 0.50),
    "memory": ("Memory after the first turn, MB", 0.55),
}


def obstacle():
    if "THREADKEEP_PEERS" not in os.environ or len(socket.if_nameindex()) > 1:
        return [
            Figure("Peers", "not run. They need THREADKEEP_PEERS and a network of only loopback")
        ]


async def run(data):
    if skipped := obstacle():
        return skipped
    ours, *theirs = [await measure(program) for program in (threadkeep, hermes, nanobot)]
    figures = []
    for key, (name, target) in MEASURES.items():
        share = ours[key] / min(each[key] for each in theirs)
        values = ", ".join(f"{each[key]:.3g}" for each in (ours, *theirs))
        figures.append(
            Figure(
                f"{name} (ours, Hermes, nanobot)",
                f"{values}; share {share:.2f}",
                f"{target} or less",
                share <= target,
            )
        )
    answered = ", ".join(str(each["answered"]) for each in (ours, *theirs))
    return [
        *figures,
        Figure("Chats answered", answered, "all", ours["answered"] == CHATS),
        Figure("Our memory with Discord on, and after a compaction", await our_memory()),
    ]
