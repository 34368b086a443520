"""Builds the parts, and hands each what it uses. Only this file knows them all."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from agent.auxiliary_client import use_default_summariser
from agent.clock import REAL_TIME, Clock
from agent.compaction.summary import Summariser
from agent.context.drafts import LocalDrafts
from agent.providers.connections import close_connections
from gateway.access.approvals import Approvals
from gateway.access.gate import Gate
from gateway.commands.runner import CommandRunner
from gateway.commands.table import acts_in_mid_turn
from gateway.config.home import Config
from gateway.conversation.agents import AgentFactory, DraftsFor
from gateway.conversation.banner import describe_start
from gateway.conversation.cache import ConversationCache
from gateway.conversation.conversation import Conversation
from gateway.conversation.fact_learner import FactLearner
from gateway.conversation.fallback import Fallbacks
from gateway.conversation.multipart import Multipart
from gateway.conversation.turn import Turn
from gateway.delivery.sender import Delivery
from gateway.envelopes import Chat
from gateway.inbox.chores import Chores
from gateway.inbox.dispatch import Dispatcher
from gateway.inbox.handler import Handler
from gateway.inbox.intake import Intake, TurnQueue
from gateway.inbox.interrupts import Interrupts
from gateway.inbox.retrier import Retrier
from gateway.inbox.scheduler import ReminderScheduler
from gateway.media.reader import AttachmentReader
from gateway.models.registry import ModelRegistry, Say
from gateway.ops.health import Check, Health
from gateway.ops.queue_watch import stuck_chats
from gateway.ops.supervisor import PlatformSupervisor
from gateway.platforms.base import Platform
from gateway.plugins.engines import enable_plugins
from gateway.plugins.hooks import Hooks
from gateway.runtime.streaks import STREAKS
from gateway.runtime.tasks import background_tasks
from gateway.store.db.database import Database, open_database
from gateway.store.search.repair import IndexRepair
from gateway.store.spending_caps import SpendingCaps
from gateway.store.transcript import StoredTranscript, TranscriptStore
from gateway.tools.factory import ToolFactory
from gateway.tools.shared import SharedTools, open_shared_tools

Serve = Callable[[asyncio.Event], Awaitable[None]]  # It serves until the event is set.

_GRACE_SECONDS = 20


@dataclass(frozen=True)
class Services:
    """The parts that every kind of process has. No part is ever given the whole."""

    config: Config
    clock: Clock
    platforms: Mapping[str, Platform]
    database: Database
    index: IndexRepair
    transcripts: TranscriptStore
    models: ModelRegistry
    hooks: Hooks
    facts: FactLearner
    gate: Gate
    approvals: Approvals
    delivery: Delivery
    shared_tools: SharedTools
    tools: ToolFactory


@asynccontextmanager
async def _open_services(
    config: Config,
    platforms: Sequence[Platform],
    say: Say,
    hooks: Hooks,
    clock: Clock = REAL_TIME,
    forward: Callable[[Database, Chat], Awaitable[None]] | None = None,
) -> AsyncIterator[Services]:
    """With `forward`, this process leaves the sending of posts to another."""
    settings = config.settings
    config.home.create()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(close_connections)
        for platform in platforms:
            stack.push_async_callback(platform.close)
        models = await ModelRegistry.start(config, clock, say)
        stack.push_async_callback(models.close)
        usual = await models.options()
        await enable_plugins(config, hooks, say)
        stack.enter_context(use_default_summariser(Summariser(usual.model, usual.summary_model)))
        database = await stack.enter_async_context(open_database(config.database))
        shared_tools = await stack.enter_async_context(open_shared_tools(config, say))

        by_name = {platform.name: platform for platform in platforms}
        index = IndexRepair(database, clock)
        caps = SpendingCaps(settings, database, clock)
        transcripts = TranscriptStore(database, clock, settings, index, caps)
        facts = FactLearner(database, clock, settings, models, caps)
        gate = Gate(settings, database, clock)
        approvals = Approvals(database, clock)
        forward_chat = partial(forward, database) if forward else None
        delivery = Delivery(database, by_name, clock, settings.chat.streaming, forward_chat)
        tools = ToolFactory(database, clock, delivery, gate, approvals, shared_tools)
        for line in describe_start(config, usual, models.engine, transcripts, tools):
            say(line)
        yield Services(
            config,
            clock,
            by_name,
            database,
            index,
            transcripts,
            models,
            hooks,
            facts,
            gate,
            approvals,
            delivery,
            shared_tools,
            tools,
        )


# The parts that run turns, in a single process and in a worker


def _build_conversations(services: Services, drafts_for: DraftsFor) -> ConversationCache:
    config = services.config
    agents = AgentFactory(config, services.models, services.tools, drafts_for)
    fallbacks = Fallbacks(config.settings.model.fallbacks, services.clock)

    def new_conversation(transcript: StoredTranscript) -> Conversation:
        workspace = config.home.workspace(transcript.session.conversation_id)
        return Conversation(
            transcript,
            workspace,
            services.database,
            agents,
            fallbacks,
            services.facts,
            services.hooks,
        )

    return ConversationCache(services.transcripts, new_conversation)


def _build_dispatcher(services: Services, conversations: ConversationCache) -> Dispatcher:
    config = services.config
    database = services.database
    clock = services.clock
    delivery = services.delivery
    multipart = Multipart(database, clock, acts_in_mid_turn)
    new_turn = partial(
        Turn,
        database=database,
        delivery=delivery,
        attachments=AttachmentReader(config, services.platforms, clock),
        multipart=multipart,
    )
    commands = CommandRunner(
        services.gate,
        parts={
            Config: config,
            ModelRegistry: services.models,
            Clock: clock,
            Database: database,
            IndexRepair: services.index,
            FactLearner: services.facts,
            Gate: services.gate,
            Delivery: delivery,
            SharedTools: services.shared_tools,
        },
    )
    interrupts = Interrupts()
    handler = Handler(
        database, clock, services.gate, delivery, conversations, commands, interrupts, new_turn
    )
    return Dispatcher(
        config, database, clock, services.platforms, conversations, multipart, interrupts, handler
    )


@asynccontextmanager
async def _running_turns(services: Services, dispatcher: Dispatcher) -> AsyncIterator[None]:
    """Take up any rebuilding of the index, and at the end cancel whatever still runs."""
    try:
        services.index.resume()
        yield
    finally:
        services.database.retries_transient_errors = False
        await dispatcher.cancel()
        await services.delivery.cancel()
        await services.facts.cancel()
        await services.index.cancel()


# The parts that face the platforms, in a single process and in a cluster's gateway


@dataclass(frozen=True)
class Frontend:
    """The parts through which messages come in."""

    intake: Intake
    reminders: ReminderScheduler
    chores: Chores
    health: Health
    supervisor: PlatformSupervisor


def _build_frontend(services: Services, turns: TurnQueue, *more_checks: Check) -> Frontend:
    settings = services.config.settings
    database = services.database
    clock = services.clock
    platforms = services.platforms
    intake = Intake(
        database,
        clock,
        services.gate,
        services.approvals,
        services.delivery,
        turns,
        settings.limits.messages_per_hour,
    )
    retrier = Retrier(database, clock, services.gate, platforms, intake, turns)
    reminders = ReminderScheduler(database, clock, platforms, turns)
    chores = Chores(retrier, reminders, services.delivery)
    check_chats = partial(stuck_chats, database, platforms, settings.health.max_wait_seconds)
    checks: list[Check] = [check_chats, STREAKS.problems, services.models.problems, *more_checks]
    health = Health(database, platforms.values(), settings.health.listen, checks)
    supervisor = PlatformSupervisor(platforms.values(), intake, health, database, clock)
    return Frontend(intake, reminders, chores, health, supervisor)


# The kinds of process


class Gateway:
    """Everything in one process."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.conversations = _build_conversations(services, LocalDrafts)
        self.dispatcher = _build_dispatcher(services, self.conversations)
        self.frontend = _build_frontend(services, self.dispatcher)
        self.intake = self.frontend.intake

    async def serve(self, stop: asyncio.Event) -> None:
        async with self.frontend.health.reporting():
            await self.frontend.supervisor.listen(until=stop)

    async def settle(self) -> None:
        """Once nothing more arrives: finish the turns, and the work that runs beside them."""
        await self.intake.idle()
        for conversation in self.conversations:
            await conversation.settle()
        await self.services.facts.idle()
        await self.services.index.idle()


@asynccontextmanager
async def open_gateway(
    config: Config,
    platforms: Sequence[Platform],
    say: Say,
    hooks: Hooks | None = None,
    clock: Clock = REAL_TIME,
    grace: float = _GRACE_SECONDS,
) -> AsyncIterator[Gateway]:
    """A single process. What it cannot finish in `grace` seconds, the next start takes up."""
    async with _open_services(config, platforms, say, hooks or Hooks(), clock) as services:
        gateway = Gateway(services)
        async with _running_turns(services, gateway.dispatcher):
            await services.delivery.resume()
            await gateway.dispatcher.resume()
            async with background_tasks(gateway.frontend.chores.run()):
                yield gateway
            with suppress(TimeoutError):
                await asyncio.wait_for(gateway.settle(), grace)


@asynccontextmanager
async def open_daemon(
    config: Config, platforms: Sequence[Platform], say: Say
) -> AsyncIterator[Serve]:
    """`threadkeep run` on SQLite."""
    async with open_gateway(config, platforms, say) as gateway:
        await _offer_ownership(gateway.services.gate, say)
        yield gateway.serve


@asynccontextmanager
async def open_leader(
    config: Config, platforms: Sequence[Platform], say: Say
) -> AsyncIterator[Serve]:
    """`threadkeep run` on PostgreSQL."""
    async with _open_services(config, platforms, say, Hooks()) as services:
        # These need the `postgres` extra, whose absence opening the database has explained.
        from gateway.cluster.health import WorkerCheck
        from gateway.cluster.leader import Leader
        from gateway.cluster.queues import TurnJobs

        turns = TurnJobs(services.database, services.platforms)
        dead_after = config.settings.worker.dead_after_seconds
        frontend = _build_frontend(services, turns, WorkerCheck(services.database, dead_after))
        leader = Leader(
            str(config.database),
            dead_after,
            turns,
            services.delivery,
            frontend.chores,
            frontend.supervisor,
            frontend.health,
        )
        await _offer_ownership(services.gate, say)
        yield leader.serve


@asynccontextmanager
async def open_worker(
    config: Config, platforms: Sequence[Platform], say: Say
) -> AsyncIterator[Serve]:
    """`threadkeep worker`."""
    async with _open_services(config, platforms, say, Hooks(), forward=_signal_gateway) as services:
        from gateway.cluster.queues import StoredDrafts
        from gateway.cluster.worker import Worker

        database = services.database
        drafts_for = partial(StoredDrafts, database=database, clock=services.clock)
        conversations = _build_conversations(services, drafts_for)
        dispatcher = _build_dispatcher(services, conversations)
        checks = [STREAKS.problems, services.models.problems]
        worker = Worker(
            str(config.database),
            config.settings.worker,
            database,
            platforms,
            dispatcher,
            conversations,
            Health(database, [], config.settings.health.listen, checks),
        )
        async with _running_turns(services, dispatcher):
            yield worker.serve


async def _signal_gateway(database: Database, chat: Chat) -> None:
    from gateway.store import jobs

    await jobs.signal(database, jobs.OUTBOX, chat.platform, chat.id)


async def _offer_ownership(gate: Gate, say: Say) -> None:
    if code := await gate.claim_code():
        say(f"This bot has no owner. To become it, send it in private: /claim {code}")
