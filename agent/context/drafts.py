"""A compaction that is worked out from a snapshot while the conversation goes on."""

import asyncio
import logging
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from agent.compaction.assemble import refresh_summary
from agent.compaction.job import CompactionJob
from agent.events import Compacted, Outcome
from agent.history.reasoning import unbind_reasoning
from agent.messages import Message

log = logging.getLogger(__name__)

Worked = tuple[CompactionJob, Outcome]


class Draft:
    def __init__(self, snapshot: list[Message], work: Coroutine[Any, Any, Worked]) -> None:
        self._snapshot = snapshot
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(_log_failure)

    @property
    def done(self) -> bool:
        return self._task.done()

    def serves(self, messages: list[Message]) -> bool:
        """Whether it has, or may yet have, a result for a history that has only grown since."""
        failed = self.done and self._result() is None
        return not failed and messages[: len(self._snapshot)] == self._snapshot

    async def wait(self) -> None:
        """Cancelling the waiter does not cancel the work."""
        await asyncio.wait([self._task])

    def cancel(self) -> None:
        self._task.cancel()

    async def caught_up(
        self, messages: list[Message], tokens: int
    ) -> tuple[CompactionJob, Compacted] | None:
        """The result as it applies now, with the messages that arrived meanwhile after it."""
        if not (found := self._result()):
            return None
        job, result = replace(found[0], messages=messages[:], tokens=tokens, live=None), found[1]

        def catch_up() -> Compacted:
            arrived = job.messages[len(self._snapshot) :]
            joined = unbind_reasoning(refresh_summary(result.messages, job) + arrived)
            return Compacted(joined, tokens, job.total(joined), result.notices)

        return job, await asyncio.to_thread(catch_up)

    def _result(self) -> tuple[CompactionJob, Compacted] | None:
        if not self.done or self._task.cancelled() or self._task.exception():
            return None
        job, outcome = self._task.result()
        return (job, outcome) if isinstance(outcome, Compacted) else None


def _log_failure(task: asyncio.Task[Worked]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("A background compaction failed.", exc_info=error)
