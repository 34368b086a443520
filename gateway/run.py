"""Builds the parts and supervises them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count

from agent.auxiliary_client import use_default_summariser
from agent.clock import REAL_TIME, Clock
from agent.compaction.summary import Summariser
from agent.context.context import AgentOptions, Context
from agent.errors import ThreadkeepError
from agent.providers.http import close_connections
from gateway.access.approvals import Approvals
from gateway.access.gate import Gate
from gateway.config.home import Config
from gateway.conversation.conversation import SYSTEM, Conversation, Services
from gateway.conversation.fact_learner import FactLearner
from gateway.delivery.sender import Delivery
from gateway.inbox.dispatch import Dispatcher
from gateway.inbox.intake import Intake
from gateway.inbox.scheduler import keep_schedule
from gateway.models.describe import describe_caching, describe_model, notices
from gateway.models.registry import ModelRegistry, Say
from gateway.ops.health import Health, reporting
from gateway.platforms.base import Host, Platform
from gateway.plugins.engines import enable_plugins
from gateway.plugins.hooks import Hooks
from gateway.runtime.lanes import background_tasks, backoff, first_of
from gateway.store.db.database import open_database
from gateway.store.sessions import Session
from gateway.store.transcript import Storage, StoredTranscript
from gateway.tools.shared import open_shared_tools

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20


@asynccontextmanager
async def open_gateway(
    config: Config,
    platforms: Sequence[Platform],
    say: Say,
    hooks: Hooks | None = None,
    clock: Clock = REAL_TIME,
    grace: float = _GRACE_SECONDS,
) -> AsyncIterator[Intake]:
    """Everything in one process. What `grace` does not finish, the next start takes up."""
    async with open_services(config, platforms, say, hooks, clock) as services:
        intake = Intake(services, dispatcher := Dispatcher(services))
        try:
            await dispatcher.resume()
            async with background_tasks(keep_schedule(intake)):
                yield intake
            with suppress(TimeoutError):
                await asyncio.wait_for(dispatcher.settle(), grace)
        finally:
            await dispatcher.cancel()


@asynccontextmanager
async def open_services(
    config: Config,
    platforms: Sequence[Platform],
    say: Say,
    hooks: Hooks | None = None,
    clock: Clock = REAL_TIME,
) -> AsyncIterator[Services]:
    config.home.create()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(close_connections)
        for platform in platforms:
            stack.push_async_callback(platform.close)
        models = await ModelRegistry.start(config, clock, say)
        stack.push_async_callback(models.close)
        usual = await models.setup()
        await enable_plugins(config, hooks := hooks or Hooks(), say)
        stack.enter_context(use_default_summariser(Summariser(usual.model, usual.summary_model)))

        settings = config.settings
        database = await stack.enter_async_context(open_database(config.database))
        storage = Storage(database, clock, settings)
        by_name = {platform.name: platform for platform in platforms}
        services = Services(
            config,
            storage,
            models,
            hooks,
            FactLearner(storage, models, settings.memory.facts),
            Delivery(database, by_name, clock, settings.chat.streaming),
            Gate(settings, database, clock),
            Approvals(database, clock),
            await stack.enter_async_context(open_shared_tools(config, say)),
        )
        await _announce(services, usual, say)
        yield services


async def _announce(services: Services, setup: AgentOptions, say: Say) -> None:
    """Building a context, which is never stored, also refuses a window that is too small."""
    transcript = StoredTranscript(services.storage, Session("", 0, ""), [SYSTEM])
    tools = Conversation(services, transcript).toolset.usual(setup.model.limits.window)
    context, config, engine = (
        Context(transcript, setup, tools),
        services.config,
        services.models.engine,
    )
    for line in (*config.warnings, *describe_model(context), *notices(context, config)):
        say(line)
    say(describe_caching(context))
    say(f"Context engine: {engine.name} ({engine.source})")


async def serve(intake: Intake, stop: asyncio.Event) -> None:
    async with reporting(health := Health(intake.services)):
        await listen(intake, health, stop)


async def listen(intake: Intake, health: Health, until: asyncio.Event) -> None:
    """One platform may fail while the others go on."""
    database, platforms = intake.services.storage.database, intake.services.delivery.platforms

    async def everywhere() -> None:
        await asyncio.gather(*(_listen(each, intake, health) for each in platforms.values()))

    await first_of(everywhere(), until.wait(), database.damaged.wait())
    if database.damaged.is_set():
        raise database.damage()
    if not until.is_set():
        raise ThreadkeepError("No platform is left running; the lines above say why.")


async def _listen(platform: Platform, host: Host, health: Health) -> None:
    for failures in count():
        try:
            return await platform.listen(host)
        except ThreadkeepError as error:
            health.ended[platform.name] = str(error)
            return log.error("%s", error)
        except Exception:
            log.exception("The %s adapter failed, and will start again.", platform.name)
            await health.services.storage.clock.sleep(backoff(failures))
