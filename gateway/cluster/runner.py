"""Takes jobs from the queue, and runs each under its lease and the one policy for failures."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from agent.clock import Clock
from gateway.cluster.signals import POLL_SECONDS
from gateway.runtime.retries import GaveUp, Refusal, attempt
from gateway.runtime.slots import Slot
from gateway.runtime.streaks import STREAKS
from gateway.store import leases
from gateway.store.db.database import Database, fence
from gateway.store.leases import Lease
from gateway.store.sessions import LeaseLost

log = logging.getLogger(__name__)

_GIVEN_UP = "This worker was given up for dead, and another has its job."


@dataclass(frozen=True)
class JobKind:
    """What a kind of job does for a conversation, and what happens if it cannot."""

    work: Callable[[int], Awaitable[None]]
    notice: str = ""  # What the chat is told if the job is set aside, with a `{reason}`.
    spare_crashes: int = 0  # How many more it may survive than the policy allows.


class JobRunner:
    """One worker's jobs. Each has a slot while it works, and none while it waits for a person."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        worker: int,
        kinds: Mapping[str, JobKind],
        concurrency: int,
    ) -> None:
        self._database = database
        self._clock = clock
        self._worker = worker
        self._kinds = kinds
        self._permits = asyncio.Semaphore(concurrency)
        self._running: dict[asyncio.Task[None], Lease] = {}
        self._taking = asyncio.Lock()  # While it is free, `_running` has every job that we took.
        self._woken = asyncio.Event()

    @property
    def leases(self) -> list[Lease]:
        """Those of the jobs that are running."""
        return list(self._running.values())

    def wake(self) -> None:
        """There may be a job to take."""
        self._woken.set()

    async def take_jobs(self) -> None:
        """Start a job whenever there is one and a slot is free, for ever."""
        while True:
            self._woken.clear()
            if not await self._start_next():
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await self._woken.wait()

    async def reconcile(self) -> None:
        """Stop the jobs that are no longer ours, and hand back those of ours that do not run."""
        async with self._taking:
            count = await leases.hand_back(self._database, self._worker, self.leases)
        if count:
            log.warning("Jobs of this worker were not running, and are being retried: %d.", count)
        lost = await leases.find_lost(self._database, self._worker, self.leases)
        for task, lease in self._running.items():
            if lease in lost:
                _revoke(task, lease)

    async def wait(self, seconds: float) -> None:
        """Once no more are taken: wait a while for the jobs to end."""
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    async def cancel(self) -> None:
        """Cancel the jobs that still run. They stay down as ours until they are handed back."""
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _start_next(self) -> bool:
        """Wait for a slot, and start a job in it. False if there is no job."""
        slot = Slot(self._permits)
        await slot.take()
        lease = None
        try:
            async with self._taking:
                if lease := await leases.take(self._database, self._worker):
                    self._start(lease, slot)
        finally:
            if lease is None:
                slot.give_back()
        return lease is not None

    def _start(self, lease: Lease, slot: Slot) -> None:
        # The queue has given out this lock again, so any job that runs here under it has lost it.
        earlier = {task: each for task, each in self._running.items() if each.lock == lease.lock}
        for task, each in earlier.items():
            _revoke(task, each)
        task = asyncio.create_task(self._run(lease, slot, list(earlier)))
        self._running[task] = lease
        task.add_done_callback(self._running.pop)
        task.add_done_callback(lambda _: slot.give_back())  # Even if it never began.

    async def _run(self, lease: Lease, slot: Slot, earlier: list[asyncio.Task[None]]) -> None:
        try:
            with slot.in_use():
                if earlier:
                    await asyncio.wait(earlier)
                await self._see_through(lease)
        except LeaseLost:
            log.warning(_GIVEN_UP)
        except Exception:
            log.exception("Job %d could not be ended, and will be retried.", lease.id)
        self.wake()  # The next job with this lock can start.

    async def _see_through(self, lease: Lease) -> None:
        """Do a job and delete it, or else set it aside."""
        kind = self._kinds.get(lease.task, _UNKNOWN)
        what = f"Job {lease.id} ({lease.task})"
        crashes = max(lease.attempts - kind.spare_crashes, 0)
        form = partial(_work, kind, lease)
        fence.set(lease.check)
        try:
            try:
                await attempt(what, [form], self._clock, crashes=crashes, reraise=(LeaseLost,))
            finally:
                lease.ended = True
        except GaveUp as cause:
            await leases.give_up(self._database, lease, cause, kind.notice.format(reason=cause))
        else:
            await leases.finish(self._database, lease)
            STREAKS.note_done("jobs")


async def _work(kind: JobKind, lease: Lease) -> None:
    if lease.conversation_id is None:
        raise Refusal("it names no conversation")
    await kind.work(lease.conversation_id)


async def _refuse(conversation_id: int) -> None:
    raise Refusal("this worker knows no such kind of job")


_UNKNOWN = JobKind(_refuse)


def _revoke(task: asyncio.Task[None], lease: Lease) -> None:
    """Cancel a job that has lost its lease, unless it is ending anyway."""
    if not (lease.ended or task.cancelling()):
        log.warning(_GIVEN_UP)
        task.cancel()
