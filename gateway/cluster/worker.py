"""`threadkeep worker`: turns and compactions as Procrastinate jobs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.exceptions import ConnectorException

from agent.errors import ThreadkeepError
from agent.events import Compacted
from agent.messages import Message
from gateway.cluster.signals import BEAT_SECONDS, hear, linked, persistently
from gateway.conversation.conversation import SYSTEM, Conversation, Services
from gateway.envelopes import Chat
from gateway.inbox.dispatch import Dispatcher
from gateway.ops.health import Health, reporting
from gateway.platforms.base import Platform, TryLater, Undeliverable
from gateway.runtime.lanes import Lanes, background_tasks, first_of
from gateway.store import drafts, jobs
from gateway.store.db.database import Database, fence
from gateway.store.db.postgres import CONNECTION
from gateway.store.sessions import LeaseLost
from gateway.store.transcript import StoredTranscript

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20


@dataclass(frozen=True)
class _Drafter:
    conversation_id: int
    database: Database
    orders: Lanes[int]

    def order(self) -> None:
        self.orders.wake(self.conversation_id)

    async def ready(self, messages: list[Message]) -> Compacted | None:
        return (await drafts.load(self.database, self.conversation_id, messages))[0]


class Worker:
    def __init__(self, services: Services) -> None:
        self._database = database = services.storage.database
        self._settings = services.config.settings.worker
        self._url = str(services.config.database)
        orders: Lanes[int] = Lanes(
            lambda key: jobs.ensure(database, jobs.COMPACTION, [key]), services.storage.clock
        )
        self._services = replace(services, drafter_for=lambda key: _Drafter(key, database, orders))
        self._dispatcher = Dispatcher(self._services)
        services.delivery.elsewhere = self._tell_the_gateway

        pool = PsycopgConnector(conninfo=self._url, kwargs=CONNECTION, min_size=1, max_size=4)
        self._app = App(connector=pool)
        for name, work in [(jobs.TURN, self._dispatcher.drain), (jobs.COMPACTION, self._draft)]:
            self._app.task(name=name, pass_context=True)(self._as_job(work))

    async def run(self, stop: asyncio.Event) -> None:
        platforms = self._services.delivery.platforms.values()
        self._services.storage.index.resume()
        async with self._app.open_async(), reporting(Health(self._services, standing_by=True)):
            try:
                async with background_tasks(
                    persistently(self._hear), self._rescue(), *map(_sign_in, platforms)
                ):
                    log.info("This worker is taking jobs.")
                    await first_of(self._work(), stop.wait())
            finally:
                await self._dispatcher.cancel()

    async def _work(self) -> None:
        """Procrastinate's worker ends when it loses the database."""
        while True:
            with suppress(ConnectorException):
                await self._app.run_worker_async(
                    concurrency=self._settings.concurrency,
                    update_heartbeat_interval=self._settings.dead_after_seconds / 4,
                    stalled_worker_timeout=self._settings.dead_after_seconds,
                    fetch_job_polling_interval=BEAT_SECONDS,
                    shutdown_graceful_timeout=_GRACE_SECONDS,
                    delete_jobs="always",
                    install_signal_handlers=False,
                )
            await asyncio.sleep(BEAT_SECONDS)

    def _as_job(self, work: Callable[[int], Awaitable[None]]) -> Callable[..., Awaitable[None]]:
        async def job(context: JobContext, conversation_id: int) -> None:
            fence.set(held := jobs.Fence(context.job))
            try:
                await work(conversation_id)
            except LeaseLost:
                log.warning("This worker was given up for dead, and another has its job.")
            finally:
                held.over = True
            # Returning marks the job as done, which would free its lock under its new holder.
            while await jobs.is_anothers(self._database, context.job):  # noqa: ASYNC110
                await asyncio.sleep(BEAT_SECONDS)

        return job

    async def _draft(self, conversation_id: int) -> None:
        """It reads the session without claiming it, so turns go on meanwhile."""
        storage = self._services.storage
        transcript = await StoredTranscript.open(storage, conversation_id, SYSTEM, claim=False)
        ready, retry_at = await drafts.load(self._database, conversation_id, transcript.messages)
        context = await Conversation(self._services, transcript).context()
        if ready or storage.clock.now() < retry_at or not context.is_nearly_due:
            return
        _, outcome = await context.compactor.work_out(now := context.snapshot())
        await drafts.save(
            self._database,
            transcript.session,
            now.messages,
            outcome,
            storage.clock.now(),
            transcript.tab.take(),
        )

    async def _rescue(self) -> None:
        """Retry the jobs of workers whose heartbeat has stopped."""
        manager, seconds = self._app.job_manager, self._settings.dead_after_seconds
        while True:
            await asyncio.sleep(seconds / 4)
            with suppress(ConnectorException):
                for job in await manager.get_stalled_jobs(seconds_since_heartbeat=seconds):
                    await manager.retry_job(job)

    async def _hear(self) -> None:
        def take(words: list[Any]) -> None:
            if words[0] == "stop":
                self._dispatcher.stop(*words[1:])

        async with linked(self._url, lapse := self._settings.dead_after_seconds) as link:
            await hear(link, lapse, take)

    async def _tell_the_gateway(self, chat: Chat) -> None:
        await jobs.signal(self._database, "outbox", chat.platform, chat.id)


async def _sign_in(platform: Platform) -> None:
    """A worker shows previews and fetches attachments itself."""
    while True:
        try:
            await platform.identify()
            return
        except (ThreadkeepError, TryLater, Undeliverable) as problem:
            log.warning("%s: %s", platform.name.title(), problem)
        await asyncio.sleep(30)
