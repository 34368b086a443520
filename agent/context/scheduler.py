"""Decides when to compact: in the background if it can, and at once if it must."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Protocol

from agent.compaction.budget import Budget
from agent.compaction.job import CompactionJob, Snapshot
from agent.context.context import Context
from agent.context.drafts import Draft, Drafts, fingerprint, without_open_round
from agent.context.landing import catch_up, commit
from agent.context.throttle import Throttle
from agent.errors import Cure, ThreadkeepError
from agent.events import Compacted, EngineResult, Failed, Outcome
from agent.history.repair import unanswered_calls
from agent.providers.errors import ProviderError

_LOOK_AHEAD = 0.9  # Of the trigger.
_OVERFLOW_SHRINK = 0.7  # How far a refused request comes down when the server gives no figures.


class ContextFull(ThreadkeepError):
    """The request cannot fit, and compaction is turned off."""


class Engine(Protocol):
    """What the scheduler needs of a context engine."""

    @property
    def works_in_background(self) -> bool:
        """Whether the view may grow while it compacts a snapshot."""

    async def is_due(self, tokens: int, budget: Budget) -> bool: ...

    async def compact(self, job: CompactionJob) -> EngineResult: ...


class DraftState(Enum):
    """How far a draft has come. `CompactionScheduler` draws the states."""

    IDLE = auto()
    WRITING = auto()
    READY = auto()
    BACKING_OFF = auto()


class CompactionScheduler:
    """Decides when one conversation is compacted. An engine decides how.

                      look_ahead: at 90%                     the summary
          ┌──────┐    of the trigger         ┌─────────┐     is written      ┌───────┐
      ┌──►│ IDLE ├──────────────────────────►│ WRITING ├────────────────────►│ READY │
      │   └──────┘                           └────┬────┘                     └───┬───┘
      │      ▲                                    │ it fails                     │
      │      │       the wait is over     ┌───────▼─────┐                        │
      │      └────────────────────────────┤ BACKING_OFF │                        │
      │                                   └─────────────┘                        │
      └──────────────────────────────────────────────────────────────────────────┘
               before_call: at the trigger the draft lands, followed by newer messages

    These are the states of the draft. It starts in `_start_draft` and lands in `_land_or_compact`.
    If `look_ahead` has missed its moment, `before_call` or hygiene starts it by `compact_soon`.
    Each automatic start first asks the `Throttle`, which also counts failures that were no draft's.

    From any state, these lead back to IDLE. Only the first two make anybody wait:

    - The request cannot fit. The turn waits for the draft, or for a summary written on the spot,
      for `max_wait_seconds` at most. Then the engine has to do without a model.
    - Somebody asks for `compact`. That waits without a limit.
    - The view is rewritten, or the window shrinks. The draft is discarded.

    Without background work the state stays IDLE, and `before_call` compacts at the trigger.
    """

    def __init__(
        self, context: Context, engine: Engine, drafts: Drafts, on_start: Callable[[], None]
    ) -> None:
        self._context = context
        self._policy = context.options.policy
        self._engine = engine
        self._drafts = drafts
        self._on_start = on_start
        self._throttle = Throttle(context)
        self._revision = context.revision

    async def state(self) -> DraftState:
        self._discard_if_outdated()
        if self._drafts.is_writing:
            return DraftState.WRITING
        draft = await self._current_draft()
        match draft.outcome if draft else None:
            case Compacted():
                return DraftState.READY
            case Failed(retry_at=retry_at) if self._context.options.clock.now() < retry_at:
                return DraftState.BACKING_OFF
        return DraftState.IDLE

    @property
    def has_unsaved_draft(self) -> bool:
        """Whether dropping this scheduler would throw away a summary that has been paid for."""
        self._discard_if_outdated()
        return self._drafts.is_in_memory

    # The moments at which it is asked

    async def before_call(self) -> Outcome | None:
        """Before a model call: compact if the request cannot fit, or if that is due."""
        tokens = self._context.tokens
        budget = self._context.budget
        if tokens > budget.limit:
            return await self._make_room(budget)
        if await self._is_time_to_land():
            return await self.compact()
        if self._throttle.allows() and await self._engine.is_due(tokens, budget):
            return await self.compact_soon()
        return None

    async def look_ahead(self) -> None:
        """After a model call, while the cache is warm: start a draft if one is nearly due."""
        if (
            self._in_background
            and self._is_nearly_due
            and self._throttle.allows()
            and not self._context.server_compacts_at
        ):
            await self._start_draft()

    async def compact_soon(self) -> Outcome | None:
        """Land a draft that is ready, or start one. If background work is off, compact now.

        While a call is open it does nothing, as `before_call` comes once that has its result.
        """
        if unanswered_calls(self._context.transcript.messages):
            return None
        if await self.state() is DraftState.READY:
            return await self.compact()
        if not self._throttle.allows():
            return None
        if not self._in_background:
            return await self.compact()
        await self._start_draft()
        return None

    async def compact(self, focus: str | None = None) -> Outcome:
        """Compact now, whatever the size and the back-off. A draft is used if there is one."""
        return await self._land_or_compact(replace(self._context.snapshot(), focus=focus))

    async def after_overflow(self, error: ProviderError) -> Outcome:
        """The server has refused a request as too large: compact until it should fit."""
        self._context.note_overflow(error)
        tokens = self._context.tokens
        budget = self._context.budget
        if tokens <= budget.limit:  # By our count it did fit, so aim lower.
            budget = budget.within(int(tokens * _OVERFLOW_SHRINK))
        return await self._make_room(budget)

    async def write_ordered_draft(self) -> None:
        """In a worker: write the draft that another process has ordered, if it is still needed."""
        if self._is_nearly_due and await self.state() is DraftState.IDLE:
            await self._write_draft(self._context.snapshot())

    async def wait_for_draft(self) -> None:
        self._discard_if_outdated()
        await self._drafts.wait()

    async def settle(self) -> Outcome | None:
        """Before a shutdown: wait for the draft, and land it if the trigger has been reached."""
        await self.wait_for_draft()
        return await self.compact() if await self._is_time_to_land() else None

    def pause(self, tokens: int) -> None:
        """Start no automatic compaction until the context has grown well beyond this size."""
        self._throttle.pause(tokens)

    def discard_draft(self) -> None:
        self._drafts.discard()

    # Conditions

    @property
    def _in_background(self) -> bool:
        return self._policy.background and self._engine.works_in_background

    @property
    def _is_nearly_due(self) -> bool:
        return self._context.tokens >= self._context.budget.due_at * _LOOK_AHEAD

    async def _is_time_to_land(self) -> bool:
        at_trigger = self._context.tokens >= self._context.budget.trigger
        return at_trigger and await self.state() is DraftState.READY

    # In the background

    async def _start_draft(self) -> None:
        if await self.state() is DraftState.IDLE:
            await self._drafts.order(partial(self._write_draft, self._context.snapshot()))

    async def _write_draft(self, snapshot: Snapshot) -> None:
        snapshot = without_open_round(snapshot)
        job, outcome = await self._attempt(snapshot)
        await self._drafts.save(Draft(fingerprint(snapshot.messages), outcome, job.scale))

    async def _current_draft(self) -> Draft | None:
        draft = await self._drafts.load()
        return draft if draft and draft.applies_to(self._context.transcript.messages) else None

    def _discard_if_outdated(self) -> None:
        if self._revision != self._context.revision:
            self._revision = self._context.revision
            self._drafts.discard()

    # At once

    async def _make_room(self, budget: Budget) -> Outcome:
        if not self._policy.enabled:
            raise ContextFull(
                "The conversation no longer fits the model's window and `compression.enabled` is "
                f"off. {Cure.COMPACT_OR_RESTART}"
            )
        snapshot = replace(self._context.snapshot(), budget=budget, cached_request=None)
        deadline = None
        if self._in_background:
            deadline = asyncio.get_running_loop().time() + self._policy.max_wait_seconds
        return await self._land_or_compact(snapshot, deadline)

    async def _land_or_compact(self, snapshot: Snapshot, deadline: float | None = None) -> Outcome:
        """Land the draft, or compact on the spot. Past the deadline, no model is asked."""
        drafted = None if snapshot.focus else await self._take_draft(snapshot, deadline)
        self._drafts.discard()
        outcome: Outcome
        if drafted is None:
            job, outcome = await self._attempt_until(snapshot, deadline)
        else:
            job, outcome = drafted
            if outcome.tokens_after > snapshot.budget.limit:
                job, outcome = await self._compact_further(snapshot, outcome, deadline)
        if isinstance(outcome, Compacted):
            outcome = await commit(self._context, snapshot, job, outcome)
        self._throttle.note_attempt(len(self._context.transcript.messages))
        return outcome

    async def _take_draft(
        self, snapshot: Snapshot, deadline: float | None
    ) -> tuple[CompactionJob, Compacted] | None:
        """The draft as it applies now, if there is one by the deadline."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self.wait_for_draft()
        draft = await self._current_draft()
        if not (draft and isinstance(draft.outcome, Compacted)):
            return None
        job = await snapshot.measure(draft.scale)
        return job, await asyncio.to_thread(catch_up, draft.outcome, len(draft.covers), job)

    async def _compact_further(
        self, snapshot: Snapshot, drafted: Compacted, deadline: float | None
    ) -> tuple[CompactionJob, Compacted]:
        """Compact a draft again, since more has arrived than it made room for."""
        rest = replace(
            snapshot, messages=drafted.messages, tokens=drafted.tokens_after, cached_request=None
        )
        job, outcome = await self._attempt_until(rest, deadline)
        return job, outcome if isinstance(outcome, Compacted) else drafted

    async def _attempt_until(
        self, snapshot: Snapshot, deadline: float | None
    ) -> tuple[CompactionJob, Outcome]:
        if deadline is None or deadline > asyncio.get_running_loop().time():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    attempt = await self._attempt(snapshot)
                    await self._context.transcript.save_state()
                    return attempt
        return await self._run_engine(replace(await snapshot.measure(), overdue=True))

    # For both

    async def _attempt(self, snapshot: Snapshot) -> tuple[CompactionJob, Outcome]:
        """Have the engine compact a snapshot. The view does not change."""
        self._throttle.note_attempt(len(snapshot.messages))
        self._on_start()
        return await self._run_engine(await snapshot.measure())

    async def _run_engine(self, job: CompactionJob) -> tuple[CompactionJob, Outcome]:
        result = await self._engine.compact(job)
        return job, self._throttle.record(result, job.tokens)
