"""`threadkeep run` with PostgreSQL: one holds the platforms' connections, and others stand by."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from gateway.cluster.signals import BEAT_SECONDS, Link, hear, linked, persistently
from gateway.conversation.conversation import Services
from gateway.envelopes import Chat, InboxItem
from gateway.inbox.intake import Intake
from gateway.inbox.scheduler import keep_schedule
from gateway.ops.health import Health, reporting
from gateway.run import listen
from gateway.runtime.lanes import background_tasks, first_of
from gateway.store import inbox, jobs

log = logging.getLogger(__name__)

_LEADER_LOCK = 0x746B_0002
_SWEEP_SECONDS = 5
_DRAIN_SECONDS = 5


class Workers:
    """Turns as the gateway sees them. Their jobs are enqueued as their messages are stored."""

    def __init__(self, services: Services) -> None:
        self._database, self._delivery = services.storage.database, services.delivery
        self._database.on_message(jobs.on_message)

    def arrived(self, item: InboxItem) -> None:
        """Its job is there already."""

    async def resume(self) -> None:
        """Also covers messages whose job was lost, or that have moved to another conversation."""
        waiting = await inbox.waiting_conversations(self._database, self._delivery.platforms)
        await jobs.ensure(self._database, jobs.TURN, waiting)

    async def idle(self) -> None:
        await self._delivery.lanes.idle()


class Leader:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._intake = Intake(services, Workers(services))
        self._health = Health(services, standing_by=True)
        self._lapse = services.config.settings.worker.dead_after_seconds

    async def run(self, stop: asyncio.Event) -> None:
        async with reporting(self._health):
            log.info("Standing by until no other gateway is active.")
            await first_of(persistently(self._term), self._until_drained(stop))

    async def _until_drained(self, stop: asyncio.Event) -> None:
        await stop.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._intake.idle(), _DRAIN_SECONDS)

    async def _term(self) -> None:
        async with linked(str(self._services.config.database), self._lapse) as link:
            while not await _takes_the_lead(link):  # noqa: ASYNC110 - another process has it
                await asyncio.sleep(min(BEAT_SECONDS, self._lapse / 4))
            log.info("This gateway is active.")
            self._health.standing_by = False
            try:
                async with background_tasks(keep_schedule(self._intake), self._sweep()):
                    await first_of(
                        hear(link, self._lapse, self._take),
                        listen(self._intake, self._health, asyncio.Event()),
                    )
            finally:
                self._health.standing_by = True
                await self._services.delivery.cancel()
                for platform in self._services.delivery.platforms.values():
                    await platform.hang_up()

    def _take(self, words: list[Any]) -> None:
        if words[0] == "outbox":
            self._services.delivery.lanes.wake(Chat(*words[1:]))

    async def _sweep(self) -> None:
        while True:
            await self._intake.dispatcher.resume()
            await asyncio.sleep(_SWEEP_SECONDS)


async def _takes_the_lead(link: Link) -> bool:
    async for _ in link.notifies(timeout=0):  # Unread, they would pile up.
        pass
    asked = await link.execute("SELECT pg_try_advisory_lock(%s)", [_LEADER_LOCK])
    return await asked.fetchone() == (True,)
