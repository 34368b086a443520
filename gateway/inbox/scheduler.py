"""Fires reminders when they are due. Waiting for them calls no model."""

import asyncio
import logging

from gateway.inbox.intake import Intake
from gateway.store import reminders

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2.0  # Another process may add one, and a machine's clock may jump.


async def fire_due(intake: Intake) -> None:
    storage, platforms = intake.services.storage, intake.services.delivery.platforms
    earliest = await reminders.earliest(storage.database, platforms)
    if earliest is not None and earliest <= (now := storage.clock.now()):
        for item in await reminders.fire(storage.database, platforms, now):
            intake.dispatcher.arrived(item)


async def keep_schedule(intake: Intake) -> None:
    while True:
        try:
            await fire_due(intake)
            await intake.services.delivery.resume()  # The command line posts things too.
        except Exception:
            log.exception("Looking for reminders failed.")
        await asyncio.sleep(_LOOK_SECONDS)
