"""A recording, run through the real context and store. Its replies are its own."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from agent.clock import REAL_TIME
from agent.context.context import AgentOptions, Context
from agent.events import Failed
from agent.messages import Json, Message
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import ModelLimits, offline_limits
from agent.tokens import TOKENIZER
from agent.tools.registry import Tool, ToolResult
from gateway.config.home import Config
from gateway.config.schema import LimitSettings
from gateway.conversation.conversation import SYSTEM
from gateway.envelopes import Chat
from gateway.models.endpoints import NoModel, main_endpoint
from gateway.models.registry import ModelRegistry, Say
from gateway.plugins.engines import PluginSession, usable_engine
from gateway.reports.recording import Recording
from gateway.reports.report import Report, read_report
from gateway.reports.simulation import ReplayClock, SimulatedServer
from gateway.store import chats
from gateway.store.db.database import open_database
from gateway.store.transcript import Storage, StoredTranscript

_PAUSE = 10  # Seconds between messages that have no times of their own.
_INSTANT = 0.001
_NO_CAPS = {"limits": LimitSettings(daily_dollars=math.inf, daily_dollars_per_person=math.inf)}


@dataclass(frozen=True)
class Replay:
    config: Config
    say: Say
    window: int | None = None
    summarise: bool = False  # Whether to ask the configured summariser, which costs money.

    async def run(self, recording: Recording, advance: Callable[[], None]) -> Report:
        first = next((m["at"] for m in recording.messages if "at" in m), REAL_TIME.now())
        clock = ReplayClock(first)
        engine = await usable_engine(self.config.settings.context.engine, self.config.home)
        setup, server = await self._setup(clock)
        setup = replace(setup, builtin=engine.builtin)
        with tempfile.TemporaryDirectory() as folder:
            async with open_database(Path(folder, "replay.db")) as database:
                storage = Storage(database, clock, self.config.settings.model_copy(update=_NO_CAPS))
                conversation = await chats.conversation_of(database, Chat("console", "replay"))
                system = recording.system or SYSTEM
                transcript = await StoredTranscript.open(storage, conversation, system)
                visit = await PluginSession.begin(
                    engine, self.config, Path(folder), transcript.session
                )
                tools = [Tool(schema, _unused) for schema in recording.tools]
                context = Context(transcript, setup, tools, visit.guest if visit else None)
                for message in recording.messages:
                    clock.time = max(message.get("at", clock.time + _PAUSE), clock.time + _INSTANT)
                    if message["role"] == "assistant":
                        await self._answer(context, message, server, clock)
                    await transcript.append(message)
                    advance()
                report = await read_report(database, transcript.session)
        return replace(report, title=recording.name, budget=context.budget, note=self._note(setup))

    async def _answer(
        self, context: Context, reply: Message, server: SimulatedServer, clock: ReplayClock
    ) -> None:
        await context.recall()
        if isinstance(outcome := await context.prepare(), Failed):
            self.say(f"A summary failed: {outcome.reason}")
        clock.time += _INSTANT  # Only its time places a compaction among the requests.
        context.observe(server.usage(context.request(), reply))

    async def _setup(self, clock: ReplayClock) -> tuple[AgentOptions, SimulatedServer]:
        settings = self.config.settings
        policy = settings.compression.model_copy(update={"background": False, "enabled": True})
        if self.summarise:
            real = await (await ModelRegistry.start(self.config, REAL_TIME, self.say)).setup()
            server = SimulatedServer(real.model.endpoint, clock, await TOKENIZER.counter())
            main = real.model.within(self.window or real.model.limits.window)
            summariser = real.summary_model or real.model
        else:
            server = SimulatedServer(_endpoint(self.config), clock, await TOKENIZER.counter())
            window = self.window or settings.model.context_length
            limits = ModelLimits(window) if window else await offline_limits(server.endpoint)
            main, summariser = Model(server.endpoint, limits, server.wire), None
        ttl = settings.prompt_caching.cache_ttl
        return AgentOptions(main, policy, summariser, ttl, clock, settings.memory.recall), server

    def _note(self, setup: AgentOptions) -> str:
        writer = setup.summary_model
        return (
            f"A replay with the {self.config.settings.context.engine} engine and "
            f"{f'summaries by {writer.name}' if writer else 'no summariser'}. The replies are the "
            f"transcript's own; cache hits and cost are simulated for {setup.model.name}."
        )


def _endpoint(config: Config) -> Endpoint:
    try:
        return main_endpoint(config)
    except NoModel:
        return Endpoint.of("anthropic", config.settings.model.default or "")


async def _unused(arguments: Json) -> ToolResult:
    return ToolResult.error("A replay runs no tool.")
