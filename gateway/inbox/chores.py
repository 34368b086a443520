"""What the process that has the platforms looks for again and again."""

from dataclasses import dataclass

from gateway.delivery.sender import Delivery
from gateway.inbox.retrier import Retrier
from gateway.inbox.scheduler import ReminderScheduler
from gateway.runtime.tasks import first_of, repeat

_POLL_SECONDS = 2.0
_SWEEP_SECONDS = 60


@dataclass(frozen=True)
class Chores:
    """Polls for work that another process has left, or whose time has come."""

    retrier: Retrier
    reminders: ReminderScheduler
    delivery: Delivery

    async def run(self) -> None:
        try:
            await first_of(
                repeat(self.poll, _POLL_SECONDS),
                repeat(self.delivery.previews.sweep, _SWEEP_SECONDS),
            )
        finally:
            await self.retrier.cancel()

    async def poll(self) -> None:
        await self.retrier.retry_marked()
        await self.reminders.fire_due()
        await self.delivery.resume()  # The other two may have left notices.
