"""`threadkeep worker`: turns and drafts as jobs."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from agent.clock import REAL_TIME
from agent.errors import ThreadkeepError
from gateway.cluster.health import publish
from gateway.cluster.heartbeat import Heartbeat
from gateway.cluster.runner import JobKind, JobRunner
from gateway.cluster.signals import (
    POLL_SECONDS,
    Handlers,
    keep_reconnecting,
    open_listener,
    receive,
)
from gateway.commands.table import interrupts_turn
from gateway.config.schema import WorkerSettings
from gateway.conversation.cache import ConversationCache
from gateway.inbox.dispatch import Dispatcher
from gateway.ops.health import Health
from gateway.platforms.base import Platform, TryLater, Undeliverable
from gateway.runtime.tasks import background_tasks, first_of, repeat
from gateway.store import inbox, jobs, leases, workers
from gateway.store.db.database import Database

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20
_SIGN_OFF_SECONDS = 3
_SIGN_IN_RETRY_SECONDS = 30
# If one message crashes the workers, the inbox has to set that aside before its job is given up.
_SPARE_TURN_CRASHES = 2
_TURN_SET_ASIDE = (
    "⚠️ I cannot answer in this chat at present: {reason}. Your messages are kept, and I will try "
    "again at your next one."
)


class Worker:
    """Takes jobs from PostgreSQL: draining a conversation's inbox, or writing its draft.

    The problems that `health` finds are published, so that the gateway reports them too.
    """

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
        self._concurrency = settings.concurrency
        self._dead_after = settings.dead_after_seconds
        self._database = database
        self._platforms = platforms
        self._dispatcher = dispatcher
        self._conversations = conversations
        self._health = health
        self._kinds = {
            jobs.TURN: JobKind(self._drain, _TURN_SET_ASIDE, _SPARE_TURN_CRASHES),
            jobs.COMPACTION: JobKind(self._write_draft),
        }

    async def serve(self, stop: asyncio.Event) -> None:
        worker = await workers.register(self._database)
        runner = JobRunner(self._database, REAL_TIME, worker, self._kinds, self._concurrency)
        heartbeat = Heartbeat(self._database, REAL_TIME, worker, self._dead_after)
        chores = heartbeat.beat, runner.reconcile, partial(self._publish_health, worker)
        try:
            async with (
                self._health.reporting(),
                background_tasks(
                    keep_reconnecting(partial(self._receive_signals, runner)),
                    *(repeat(chore, self._dead_after / 4) for chore in chores),
                    *map(_sign_in, self._platforms),
                ),
            ):
                log.info("This worker is taking jobs.")
                await first_of(repeat(runner.take_jobs, POLL_SECONDS), stop.wait())
                await runner.wait(_GRACE_SECONDS)
        finally:
            await self._sign_off(worker, runner)

    async def _sign_off(self, worker: int, runner: JobRunner) -> None:
        """Hand the unfinished jobs back. Without the database, they are retried in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SIGN_OFF_SECONDS):
                await runner.cancel()
                await leases.hand_back(self._database, worker, running=[])
                await workers.unregister(self._database, worker)

    async def _publish_health(self, worker: int) -> None:
        await publish(self._database, worker, self._health)

    # The jobs

    async def _drain(self, conversation_id: int) -> None:
        try:
            heir = await self._dispatcher.drain(conversation_id)
        except BaseException:
            self._conversations.evict(conversation_id)  # It may have been left in mid-turn.
            raise
        if heir:
            await jobs.enqueue(self._database, jobs.TURN, heir)

    async def _write_draft(self, conversation_id: int) -> None:
        conversation = await self._conversations.get_unclaimed(conversation_id)
        try:
            if scheduler := (await conversation.agent()).scheduler:
                await scheduler.write_ordered_draft()
        finally:
            conversation.release()

    # Signals

    async def _receive_signals(self, runner: JobRunner) -> None:
        handlers: Handlers = {jobs.INTERRUPT: self._dispatcher.interrupt, jobs.NEW_JOB: runner.wake}
        async with (
            open_listener(self._url, self._dead_after, for_jobs=True) as listener,
            background_tasks(self._find_missed_interrupts(runner)),
        ):
            await receive(listener, self._dead_after, handlers)

    async def _find_missed_interrupts(self, runner: JobRunner) -> None:
        """Act on any /stop that was signalled while we were not listening."""
        platforms = [platform.name for platform in self._platforms]
        for lease in runner.leases:
            if lease.task == jobs.TURN and lease.conversation_id:
                backlog = await inbox.waiting(self._database, lease.conversation_id, platforms)
                for item in backlog.items:
                    if interrupts_turn(item.message):
                        self._dispatcher.interrupt(item.conversation_id, before=item.id)


async def _sign_in(platform: Platform) -> None:
    """Log in to a platform, since a worker shows previews and fetches attachments itself."""
    while True:
        try:
            await platform.identify()
            return
        except (ThreadkeepError, TryLater, Undeliverable) as problem:
            log.warning("%s: %s", platform.name.title(), problem)
        await asyncio.sleep(_SIGN_IN_RETRY_SECONDS)
