"""`threadkeep run` with PostgreSQL: one holds the platforms' connections, and others stand by."""

import asyncio
import logging
from contextlib import suppress

from gateway.cluster.signals import (
    POLL_SECONDS,
    Listener,
    keep_reconnecting,
    open_listener,
    receive,
)
from gateway.delivery.sender import Delivery
from gateway.envelopes import Chat
from gateway.inbox.chores import Chores
from gateway.inbox.intake import TurnQueue
from gateway.ops.health import Health
from gateway.ops.supervisor import PlatformSupervisor
from gateway.runtime.tasks import background_tasks, first_of, repeat
from gateway.store import jobs
from gateway.store.retiring import LEADER_LOCK

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 5
_DRAIN_TIMEOUT = 5


class Leader:
    """A gateway in a cluster. It listens and sends while it holds an advisory lock.

    An outage of the database takes the lock away while posts are on their way. Only this gateway
    knows which have arrived, and it records that when the database is back. So its sending is
    cancelled only once another has the lock, and after an outage the stand-bys let it go first.
    """

    def __init__(
        self,
        url: str,
        dead_after: float,
        turns: TurnQueue,
        delivery: Delivery,
        chores: Chores,
        platforms: PlatformSupervisor,
        health: Health,
    ) -> None:
        self._url = url
        self._dead_after = dead_after
        self._turns = turns
        self._delivery = delivery
        self._chores = chores
        self._platforms = platforms
        self._health = health
        self._gives_way = False  # The last link was lost while another gateway was active.

    async def serve(self, stop: asyncio.Event) -> None:
        self._health.standing_by = True
        async with self._health.reporting():
            log.info("Standing by until no other gateway is active.")
            try:
                await first_of(keep_reconnecting(self._stand_by_then_lead), self._drain_at(stop))
            finally:
                await self._delivery.cancel()

    async def _drain_at(self, stop: asyncio.Event) -> None:
        await stop.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._delivery.idle(), _DRAIN_TIMEOUT)

    async def _stand_by_then_lead(self) -> None:
        async with open_listener(self._url, self._dead_after) as listener:
            await self._stand_by(listener)
            await self._lead(listener)

    async def _stand_by(self, listener: Listener) -> None:
        """Wait until the lock is ours."""
        if self._gives_way:
            await asyncio.sleep(self._dead_after / 2)
        while not await _try_to_lock(listener):
            self._gives_way = True
            await self._delivery.cancel()
            await asyncio.sleep(min(POLL_SECONDS, self._dead_after / 4))
        self._gives_way = False

    async def _lead(self, listener: Listener) -> None:
        log.info("This gateway is active.")
        self._health.standing_by = False
        sweep = repeat(self._turns.resume, _SWEEP_SECONDS)
        try:
            async with background_tasks(self._chores.run(), sweep):
                await first_of(
                    receive(listener, self._dead_after, {jobs.OUTBOX: self._wake_chat}),
                    self._platforms.listen(until=asyncio.Event()),
                )
        finally:
            self._health.standing_by = True
            await self._platforms.disconnect()

    def _wake_chat(self, platform: str, chat_id: str) -> None:
        self._delivery.wake(Chat(platform, chat_id))


async def _try_to_lock(listener: Listener) -> bool:
    async for _ in listener.notifies(timeout=0):  # Unread, they would pile up.
        pass
    result = await listener.execute("SELECT pg_try_advisory_lock(%s)", [LEADER_LOCK])
    return await result.fetchone() == (True,)
