"""A recording, run through the real context and store. Its replies are its own."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from agent.clock import REAL_TIME
from agent.context.edits import attach_recall
from agent.context.options import AgentOptions
from agent.events import Failed
from agent.loop import LoopAgent
from agent.messages import Json, Message
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import ModelLimits, offline_limits
from agent.tokens import TOKENIZER
from agent.tools.registry import Tool, ToolResult
from gateway.config.home import Config
from gateway.conversation.conversation import SYSTEM
from gateway.envelopes import CONSOLE, Chat
from gateway.models.auto_provider import NoModel
from gateway.models.endpoints import main_endpoint
from gateway.models.registry import ModelRegistry, Say
from gateway.plugins.engines import PluginSession, usable_engine
from gateway.reports.recording import Recording
from gateway.reports.report import Report, read_report
from gateway.reports.simulation import ReplayClock, SimulatedServer
from gateway.store import chats
from gateway.store.db.database import Database, open_database
from gateway.store.search.repair import IndexRepair
from gateway.store.spending_caps import SpendingCaps
from gateway.store.transcript import StoredTranscript, TranscriptStore

_PAUSE = 10  # Seconds between messages that have no times of their own.
_INSTANT = 0.001
_NO_CAPS = {"daily_dollars": math.inf, "daily_dollars_per_person": math.inf}


@dataclass(frozen=True)
class Replay:
    """Runs a recording through the configured engine, against a simulated server."""

    config: Config
    say: Say
    window: int | None = None
    summarise: bool = False  # Whether to ask the configured summariser, which costs money.

    async def run(self, recording: Recording, advance: Callable[[], None]) -> Report:
        """Replay it into a scratch database. `advance` is called after each message."""
        start = next((m["at"] for m in recording.messages if "at" in m), REAL_TIME.now())
        clock = ReplayClock(start)
        engine = await usable_engine(self.config.settings.context.engine, self.config.home)
        options, server = await self._simulate_model(clock)
        options = replace(options, builtin=engine.builtin)
        with tempfile.TemporaryDirectory() as folder:
            async with open_database(Path(folder, "replay.db")) as database:
                transcript = await self._new_transcript(database, clock, recording.system or SYSTEM)
                plugin = await PluginSession.start(
                    engine, self.config, Path(folder), transcript.session
                )
                tools = [Tool(schema, _unused) for schema in recording.tools]
                instance = plugin.instance if plugin else None
                agent = LoopAgent(transcript, options, tools, plugin=instance)
                for message in recording.messages:
                    clock.time = max(message.get("at", clock.time + _PAUSE), clock.time + _INSTANT)
                    if message["role"] == "assistant":
                        await self._simulate_request(agent, message, server, clock)
                    await transcript.append(message)
                    advance()
                report = await read_report(database, transcript.session)
        budget = agent.context.budget
        return replace(report, title=recording.name, budget=budget, note=self._note(options))

    async def _new_transcript(
        self, database: Database, clock: ReplayClock, system: Message
    ) -> StoredTranscript:
        limits = self.config.settings.limits.model_copy(update=_NO_CAPS)
        settings = self.config.settings.model_copy(update={"limits": limits})
        caps = SpendingCaps(settings, database, clock)
        store = TranscriptStore(database, clock, settings, IndexRepair(database, clock), caps)
        conversation_id = await chats.conversation_of(database, Chat(CONSOLE, "replay"))
        return await store.open(conversation_id, system)

    async def _simulate_request(
        self, agent: LoopAgent, reply: Message, server: SimulatedServer, clock: ReplayClock
    ) -> None:
        await attach_recall(agent.context)
        outcome = await agent.prepare()
        if isinstance(outcome, Failed):
            self.say(f"A summary failed: {outcome.reason}")
        clock.time += _INSTANT  # Only its time places a compaction among the requests.
        agent.observe(server.usage(agent.context.request(), reply))

    async def _simulate_model(self, clock: ReplayClock) -> tuple[AgentOptions, SimulatedServer]:
        settings = self.config.settings
        policy = settings.compression.model_copy(update={"background": False, "enabled": True})
        if self.summarise:
            real = await (await ModelRegistry.start(self.config, REAL_TIME, self.say)).options()
            server = SimulatedServer(real.model.endpoint, clock, await TOKENIZER.counter())
            main = real.model.with_window(self.window or real.model.limits.window)
            summariser = real.summary_model or real.model
        else:
            server = SimulatedServer(_endpoint(self.config), clock, await TOKENIZER.counter())
            window = self.window or settings.model.context_length
            limits = ModelLimits(window) if window else await offline_limits(server.endpoint)
            main = Model(server.endpoint, limits, server.wire)
            summariser = None
        ttl = settings.prompt_caching.cache_ttl
        return AgentOptions(main, policy, summariser, ttl, clock, settings.memory.recall), server

    def _note(self, options: AgentOptions) -> str:
        writer = options.summary_model
        return (
            f"A replay with the {self.config.settings.context.engine} engine and "
            f"{f'summaries by {writer.name}' if writer else 'no summariser'}. The replies are the "
            f"transcript's own; cache hits and cost are simulated for {options.model.name}."
        )


def _endpoint(config: Config) -> Endpoint:
    try:
        return main_endpoint(config)
    except NoModel:
        return Endpoint.of("anthropic", config.settings.model.default or "")


async def _unused(arguments: Json) -> ToolResult:
    return ToolResult.error("A replay runs no tool.")
