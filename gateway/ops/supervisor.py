"""Keeps the platforms listening."""

import asyncio
import logging
from collections.abc import Collection

from agent.clock import Clock
from agent.errors import ThreadkeepError
from gateway.ops.health import Health
from gateway.platforms.base import Host, Platform
from gateway.runtime.lanes import backoff
from gateway.runtime.restarts import Restarts
from gateway.runtime.tasks import first_of
from gateway.store.db.database import Database

log = logging.getLogger(__name__)


class PlatformSupervisor:
    """Runs each adapter, and restarts one that crashes. One may give up while the others go on."""

    def __init__(
        self,
        platforms: Collection[Platform],
        host: Host,
        health: Health,
        database: Database,
        clock: Clock,
    ) -> None:
        self._platforms = platforms
        self._host = host
        self._health = health
        self._database = database
        self._clock = clock
        self._crashes = {platform.name: Restarts(clock) for platform in platforms}
        health.add_check(self._find_crash_loops)

    async def listen(self, until: asyncio.Event) -> None:
        """Listen until the event is set. Raise an error if none is left, or the database breaks."""
        await first_of(self._listen_everywhere(), until.wait(), self._database.damaged.wait())
        if self._database.damaged.is_set():
            raise self._database.damaged_error()
        if not until.is_set():
            raise ThreadkeepError("No platform is left running; the lines above say why.")

    async def disconnect(self) -> None:
        for platform in self._platforms:
            await platform.disconnect()

    async def _find_crash_loops(self) -> dict[str, str]:
        return {
            name: f"its adapter has failed {crashes.streak} times in a row. The log says why."
            for name, crashes in self._crashes.items()
            if crashes.is_looping
        }

    async def _listen_everywhere(self) -> None:
        await asyncio.gather(*map(self._listen_on, self._platforms))

    async def _listen_on(self, platform: Platform) -> None:
        crashes = self._crashes[platform.name]
        while True:
            try:
                await platform.listen(self._host)
                return
            except ThreadkeepError as error:
                self._health.note_given_up(platform.name, str(error))
                log.error("%s", error)
                return
            except Exception:
                log.exception("The %s adapter failed, and will start again.", platform.name)
                crashes.note()
                await self._clock.sleep(backoff(crashes.streak - 1))
