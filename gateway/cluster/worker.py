"""`threadkeep worker`: turns and drafts as Procrastinate jobs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.exceptions import ConnectorException

from agent.errors import ThreadkeepError
from gateway.cluster.signals import POLL_SECONDS, keep_reconnecting, open_listener, receive
from gateway.config.schema import WorkerSettings
from gateway.conversation.cache import ConversationCache
from gateway.inbox.dispatch import Dispatcher
from gateway.ops.health import Health
from gateway.platforms.base import Platform, TryLater, Undeliverable
from gateway.runtime.tasks import background_tasks, first_of
from gateway.store import jobs
from gateway.store.db.database import Database, fence
from gateway.store.db.postgres import CONNECTION_OPTIONS
from gateway.store.sessions import LeaseLost

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20
_SIGN_IN_RETRY_SECONDS = 30


class Worker:
    """Takes jobs from PostgreSQL: draining a conversation's inbox, or writing its draft."""

    def __init__(
        self,
        url: str,
        settings: WorkerSettings,
        database: Database,
        platforms: Collection[Platform],
        dispatcher: Dispatcher,
        conversations: ConversationCache,
        health: Health,
    ) -> None:
        self._url = url
        self._settings = settings
        self._database = database
        self._platforms = platforms
        self._dispatcher = dispatcher
        self._conversations = conversations
        self._health = health

        pool = PsycopgConnector(conninfo=url, kwargs=CONNECTION_OPTIONS, min_size=1, max_size=4)
        self._app = App(connector=pool)
        for name, work in [(jobs.TURN, self._drain), (jobs.COMPACTION, self._write_draft)]:
            self._app.task(name=name, pass_context=True)(self._under_lease(work))

    async def serve(self, stop: asyncio.Event) -> None:
        async with (
            self._app.open_async(),
            self._health.reporting(),
            background_tasks(
                keep_reconnecting(self._receive_interrupts),
                self._retry_stalled_jobs(),
                *map(_sign_in, self._platforms),
            ),
        ):
            log.info("This worker is taking jobs.")
            await first_of(self._take_jobs(), stop.wait())

    async def _take_jobs(self) -> None:
        """Run Procrastinate's worker, and again each time that it loses the database."""
        while True:
            with suppress(ConnectorException):
                await self._app.run_worker_async(
                    concurrency=self._settings.concurrency,
                    update_heartbeat_interval=self._settings.dead_after_seconds / 4,
                    stalled_worker_timeout=self._settings.dead_after_seconds,
                    fetch_job_polling_interval=POLL_SECONDS,
                    shutdown_graceful_timeout=_GRACE_SECONDS,
                    delete_jobs="always",
                    install_signal_handlers=False,
                )
            await asyncio.sleep(POLL_SECONDS)

    def _under_lease(
        self, work: Callable[[int], Awaitable[None]]
    ) -> Callable[..., Awaitable[None]]:
        """The work as a job, which can write only while no other worker has taken it over."""

        async def job(context: JobContext, conversation_id: int) -> None:
            lease = jobs.Lease(context.job)
            fence.set(lease.check)
            try:
                await work(conversation_id)
            except LeaseLost:
                log.warning("This worker was given up for dead, and another has its job.")
            finally:
                lease.ended = True
            # Returning marks the job as done, which would free its lock under its new holder.
            while await jobs.is_running_elsewhere(self._database, context.job):  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)

        return job

    async def _drain(self, conversation_id: int) -> None:
        if heir := await self._dispatcher.drain(conversation_id):
            await jobs.enqueue(self._database, jobs.TURN, heir)

    async def _write_draft(self, conversation_id: int) -> None:
        conversation = await self._conversations.get_unclaimed(conversation_id)
        try:
            if scheduler := (await conversation.agent()).scheduler:
                await scheduler.write_ordered_draft()
        finally:
            conversation.release()

    async def _retry_stalled_jobs(self) -> None:
        """Retry the jobs of workers whose heartbeat has stopped."""
        manager = self._app.job_manager
        dead_after = self._settings.dead_after_seconds
        while True:
            await asyncio.sleep(dead_after / 4)
            with suppress(ConnectorException):
                for job in await manager.get_stalled_jobs(seconds_since_heartbeat=dead_after):
                    await manager.retry_job(job)

    async def _receive_interrupts(self) -> None:
        dead_after = self._settings.dead_after_seconds
        async with open_listener(self._url, dead_after) as listener:
            await receive(listener, dead_after, jobs.INTERRUPT, self._dispatcher.interrupt)


async def _sign_in(platform: Platform) -> None:
    """Log in to a platform, since a worker shows previews and fetches attachments itself."""
    while True:
        try:
            await platform.identify()
            return
        except (ThreadkeepError, TryLater, Undeliverable) as problem:
            log.warning("%s: %s", platform.name.title(), problem)
        await asyncio.sleep(_SIGN_IN_RETRY_SECONDS)
