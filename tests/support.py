"""Ways to build conversations, agents and gateways for the tests."""

import asyncio
import io
import json
import os
import random
import socket
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

from agent.compaction.budget import CompactionPolicy
from agent.context.options import AgentOptions
from agent.context_compressor import ContextCompressor
from agent.engines.plugin_engine import PluginInstance
from agent.events import Compacted, Notice
from agent.loop import LoopAgent
from agent.messages import tool_call
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import ModelLimits
from agent.session.loop_guard import TurnLimits
from agent.session.transcript import MemoryTranscript
from agent.tools.registry import ToolResult, tool
from gateway.config.schema import Settings
from gateway.envelopes import Chat, Incoming
from gateway.models.local_servers import ADDRESSES_VARIABLE
from gateway.platforms.base import Platform
from gateway.plugins.hooks import Hooks
from gateway.run import open_gateway
from gateway.store.search.repair import IndexRepair
from gateway.store.spending_caps import SpendingCaps
from gateway.store.transcript import TranscriptStore
from tests.fakes import discord as fake_discord
from tests.fakes import telegram as fake_telegram
from tests.fakes.models import KEY
from tests.fakes.server import FakeClock

ROOT = Path(__file__).parents[1]
COMMAND = Path(sys.executable).with_name("threadkeep")
SYSTEM = {"role": "system", "content": "You are a test."}
ROUTES = {
    "anthropic": "claude-sonnet-5-5",
    "openai": "gpt-5.6-terra",
    "openrouter": "anthropic/claude-sonnet-5.5",
    "custom": "fake-model",
}
both_modes = pytest.mark.parametrize("in_place", [True, False])
_WORDS = "the and for was you not are but all can had her one our out day get has him how".split()  # noqa: SIM905


def prose(tokens, seed=0):
    """Text of about that many tokens, by our estimate and by the fake's."""
    return " ".join(random.Random(seed).choices(_WORDS, k=tokens))


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def tool_round(*outputs, name="run", number=0, arguments=None):
    ids = [f"c{number}_{i}" for i in range(len(outputs))]
    calls = [tool_call(each, name, json.dumps(arguments or {"step": number})) for each in ids]
    results = [
        {"role": "tool", "tool_call_id": i, "content": o} for i, o in zip(ids, outputs, strict=True)
    ]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def exchanges(count, tokens=100):
    return [
        message
        for n in range(count)
        for message in (
            user(f"question {n} {prose(tokens, n)}"),
            assistant(f"answer {n} {prose(tokens, -n)}"),
        )
    ]


def picture(size=(40, 30), form="PNG"):
    Image.effect_noise(size, 90).save(saved := io.BytesIO(), form)
    return saved.getvalue()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def transcript_store(database, clock, **sections):
    settings = Settings(**sections)
    caps = SpendingCaps(settings, database, clock)
    return TranscriptStore(database, clock, settings, IndexRepair(database, clock), caps)


def shortened(messages):
    summary = {"role": "user", "content": "the gist", "origin": "summary"}
    return Compacted([*messages[:3], summary, *messages[-3:]], 100, 10)


@tool
async def emit(tokens: int, seed: int = 0) -> ToolResult:
    """Give some text."""
    return ToolResult(prose(tokens, seed), f"emit {tokens}: ok")


def connect(fake, provider="custom", window=None, name=None, clock=None):
    endpoint = Endpoint.of(provider, name or ROUTES[provider], fake.url, KEY)
    return Model(endpoint, ModelLimits(window or fake.window), clock=clock or FakeClock())


async def agent_for(fake, history=(), provider="custom", window=None, tools=(emit,), **settings):
    """It compacts inline unless asked otherwise, so that a test sees each outcome at once."""
    settings.setdefault("background", False)
    clock = settings.pop("clock", None) or FakeClock()
    engine, separate = settings.pop("engine", None), settings.pop("summary_model", None)
    transcript = MemoryTranscript([settings.pop("system", SYSTEM)])
    await transcript.append(*history)
    main = connect(fake, provider, window, clock=clock)
    limits = TurnLimits(**settings.pop("limits", {}))
    builtin, plugin = (engine, None) if isinstance(engine, type) else (ContextCompressor, engine)
    if plugin:
        plugin = await PluginInstance.start(engine, engine.name, settings.pop("seconds", 30), "s1")
    policy = CompactionPolicy(**settings)
    options = AgentOptions(main, policy, separate, clock=clock, builtin=builtin, limits=limits)
    return LoopAgent(transcript, options, tools, plugin=plugin)


@dataclass
class Answer:
    text: str
    events: list

    @property
    def notices(self):
        return [event.text for event in self.events if isinstance(event, Notice)]


async def converse(agent, text):
    """One turn, as a host would run it."""
    await agent.context.transcript.append(user(text))
    events = [event async for event in agent.run_turn()]
    await agent.context.transcript.append(events[-1].message)
    await agent.scheduler.look_ahead()
    return Answer(events[-1].text, events)


async def drafted(owner):
    """Let the summary that an agent or a conversation is preparing get ready."""
    if owner.scheduler:
        await owner.scheduler.wait_for_draft()


def configure(home, model, provider="custom", telegram=None, discord=None, **sections):
    settings = {
        "model": {
            "provider": provider,
            "default": ROUTES[provider],
            "base_url": model.url,
            "api_key": KEY,
        }
    }
    settings["health"] = {"listen": "off"}
    if telegram:
        access = {"token": fake_telegram.TOKEN, "allowed_users": [fake_telegram.USER]}
        settings["telegram"] = access | {"base_url": f"{telegram.url}/bot"}
    if discord:
        access = {"token": fake_discord.TOKEN, "allowed_users": [fake_discord.USER]}
        settings["discord"] = access | {"base_url": discord.url, "gateway_url": discord.gateway_url}
    for name, access in sections.pop("access", {}).items():
        settings[name] |= access
    settings["model"] |= sections.pop("model_settings", {})
    home.config_file.write_text(json.dumps(settings | sections))
    return home.load()


def query(home, sql, *parameters):
    if url := os.environ.get("THREADKEEP_DATABASE_URL"):
        import psycopg

        with psycopg.connect(url) as link:
            return link.execute(sql).fetchall()
    with closing(sqlite3.connect(home.database)) as database, database:
        return database.execute(sql, parameters).fetchall()


class Desk(Platform):
    """A platform with no network, for tests of what lies behind the adapters."""

    name = "console"

    def __init__(self):
        self.sent, self.banner, self.events = [], [], []
        self.parts, self.files = [], {}

    async def listen(self, host):
        await asyncio.Event().wait()

    async def send(self, chat_id, part):
        self.sent.append(part.text)
        self.parts.append(part)

    async def download(self, attachment):
        return self.files[attachment.place]

    async def post(self, text, chat="a", sender="1", speaker="Ada", **fields):
        key = f"{random.SystemRandom().random()}"
        said = Incoming(
            Chat(self.name, chat), key, sender, speaker, text, self.clock.now(), **fields
        )
        await self.host.receive(said)

    async def ask_at_once(self, text, chat="a", **fields):
        await self.post(text, chat, **fields)
        await self.host.idle()
        return self.sent[-1]

    async def ask(self, text, chat="a", **fields):
        """Afterwards it pauses, as a person does, until the work beside the turns is done."""
        reply = await self.ask_at_once(text, chat, **fields)
        for conversation in self.gateway.conversations:
            await drafted(conversation)
        await self.gateway.services.facts.idle()
        return reply

    async def compact_times(self, count, chat="a"):
        """Chat until there have been that many more compactions."""
        wanted = len(self.events) + count
        for n in range(60 * count):
            if len(self.events) == wanted:
                return n
            await self.ask(f"mark{n} {prose(500, n)}", chat)
        raise AssertionError("the chat is not being compacted")


@asynccontextmanager
async def open_desk(config, clock=None):
    desk, hooks = Desk(), Hooks()
    desk.clock, desk.hooks = clock or FakeClock(), hooks
    hooks.subscribe("session:compress", desk.events.append)
    gateway = open_gateway(config, [desk], desk.banner.append, hooks, desk.clock, grace=0)
    async with gateway as desk.gateway:
        desk.host = desk.gateway.intake
        yield desk


@asynccontextmanager
async def serving(config, platforms, clock):
    """The daemon's work, inside this process."""
    stop = asyncio.Event()
    async with open_gateway(
        config, platforms, lambda line: None, clock=clock, grace=0.2
    ) as gateway:
        task = asyncio.create_task(gateway.serve(stop))
        try:
            yield gateway
        finally:
            stop.set()
            await task


@dataclass
class Ran:
    code: int
    out: str
    err: str


async def execute(*command, given="", **options):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, **options
    )
    try:
        out, err = await process.communicate(given.encode())
    finally:
        if process.returncode is None:
            process.kill()
    return Ran(process.returncode, out.decode(), err.decode())


def command_environment(**variables):
    """This process's variables, except that `setup` looks for no server unless told where."""
    return os.environ | {ADDRESSES_VARIABLE: "none", "OLLAMA_HOST": ""} | variables


async def threadkeep(*arguments, given="", **variables):
    return await execute(COMMAND, *arguments, given=given, env=command_environment(**variables))


@asynccontextmanager
async def daemon(home, command="run"):
    """The installed command, with its output in daemon.log."""
    with (home.path / "daemon.log").open("a") as log:
        process = await asyncio.create_subprocess_exec(
            COMMAND,
            command,
            stdout=log,
            stderr=log,
            env=os.environ | {"THREADKEEP_HOME": str(home.path)},
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()
