"""When a compaction runs and how it lands: in the background if it can, and at once if it must."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from agent.compaction.budget import Budget, CompactionPolicy
from agent.compaction.fit import fit
from agent.compaction.job import CompactionJob
from agent.context.drafts import Draft, Worked
from agent.events import Compacted, Outcome
from agent.memory.pins import fit_facts, restate_standing
from agent.messages import Message
from agent.providers.wire import Request
from agent.session.transcript import Transcript


class Worker(Protocol):
    async def compact(self, job: CompactionJob) -> Outcome: ...


class Drafter(Protocol):
    """Has drafts made in another process, since the next turn may not run in this one."""

    def order(self) -> None: ...

    async def ready(self, messages: list[Message]) -> Compacted | None:
        """A draft of how these messages began, followed by the rest of them."""


@dataclass(frozen=True)
class Snapshot:
    """The context at one moment, before it has been counted exactly."""

    messages: list[Message]
    budget: Budget
    tokens: int
    tool_tokens: int
    live: Request | None = None
    focus: str | None = None

    async def job(self) -> CompactionJob:
        job = await CompactionJob.measure(
            self.messages, self.budget, self.tokens, self.focus, self.tool_tokens
        )
        return replace(job, live=self.live)


class Compactor:
    """The one path of every compaction, whoever asks for it."""

    def __init__(
        self,
        transcript: Transcript,
        policy: CompactionPolicy,
        worker: Worker,
        on_start: Callable[[], None],
    ) -> None:
        self._transcript = transcript
        self._policy = policy
        self._worker = worker
        self._on_start = on_start
        self._draft: Draft | None = None
        self.drafter: Drafter | None = None
        self.attempted_at = 0  # The view's length at the last compaction, successful or not.

    @property
    def draft(self) -> Draft | None:
        if self._draft and not self._draft.serves(self._transcript.messages):
            self.cancel()
        return self._draft

    def cancel(self) -> None:
        if self._draft:
            self._draft.cancel()
        self._draft = None

    def start(self, now: Snapshot) -> None:
        """Begin a draft, unless there is one."""
        if self.drafter:
            self.drafter.order()
        elif not self.draft:
            self._draft = Draft(now.messages, self._work(now))

    async def collect(self, now: Snapshot) -> None:
        """Take up a draft that has been made elsewhere."""

        async def measured(result: Compacted) -> Worked:
            return await now.job(), result

        if self.drafter and not self.draft and (found := await self.drafter.ready(now.messages)):
            self._draft = Draft(now.messages, measured(found))
            await self._draft.wait()

    async def work_out(self, now: Snapshot) -> Worked:
        """The outcome alone. Nothing is stored."""
        self._on_start()
        job = await now.job()
        return job, await self._worker.compact(job)

    async def compact(self, now: Snapshot, patience: float | None = None) -> Outcome:
        """Land the draft, or do the work now. Once `patience` is spent, no model is asked."""
        deadline = None if patience is None else asyncio.get_running_loop().time() + patience
        drafted = None if now.focus else await self._drafted(now, deadline)
        self.cancel()
        if drafted is None:
            job, outcome = await self._work_until(now, deadline)
        elif drafted[1].tokens_after <= now.budget.limit:
            job, outcome = drafted
        else:  # More has arrived than the draft made room for.
            rest = replace(now, messages=drafted[1].messages, tokens=drafted[1].tokens_after)
            job, outcome = await self._work_until(replace(rest, live=None), deadline)
            outcome = outcome if isinstance(outcome, Compacted) else drafted[1]
        if isinstance(outcome, Compacted):
            outcome = await self._commit(now, job, outcome)
        self.attempted_at = len(self._transcript.messages)
        return outcome

    async def _drafted(
        self, now: Snapshot, deadline: float | None
    ) -> tuple[CompactionJob, Compacted] | None:
        if not (draft := self.draft):
            return None
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await draft.wait()
        return await draft.caught_up(now.messages, now.tokens)

    async def _work_until(self, now: Snapshot, deadline: float | None) -> Worked:
        if deadline is None or deadline > asyncio.get_running_loop().time():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    return await self._work(now)
        job = replace(await now.job(), overdue=True)
        return job, await self._worker.compact(job)

    async def _work(self, now: Snapshot) -> Worked:
        self.attempted_at = len(now.messages)
        worked = await self.work_out(now)
        await self._transcript.save_state()
        return worked

    async def _commit(self, now: Snapshot, job: CompactionJob, result: Compacted) -> Outcome:
        standing = fit_facts(await self._transcript.standing(), now.budget.window)

        def finish() -> Compacted:
            messages = restate_standing(result.messages, standing, keep_notes=result.by_plugin)
            messages = fit(messages, job, self._policy.min_tail_user_messages)
            before = max(now.tokens, result.tokens_before)
            return Compacted(messages, before, job.total(messages), result.notices)

        final = await asyncio.to_thread(finish)
        self._transcript.state.meter.set(final.tokens_after, final.messages)
        self._transcript.state.rhythm.warm_until = 0
        return await self._transcript.commit(now.messages, final)
