"""The built-in context engine: prune, find the boundaries, summarise, assemble."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace

from agent.clock import REAL_TIME, Clock
from agent.compaction.assemble import assemble, render_summary
from agent.compaction.boundaries import Plan, split
from agent.compaction.budget import (
    Budget,
    CompactionPolicy,
    compute_budget,
    resolve_model_threshold,
)
from agent.compaction.digest import NOTICE, build_digest
from agent.compaction.fit import clip_oversized, clipping_notices, fit
from agent.compaction.job import CompactionJob, Snapshot
from agent.compaction.prune import prune
from agent.compaction.summary import Summariser, SummaryFailed
from agent.context_engine import ContextEngine
from agent.events import Compacted, EngineResult, Failed, Outcome, Skipped
from agent.history.reasoning import unbind_reasoning
from agent.history.repair import repair
from agent.messages import Message, SummaryData, note
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import CAUTIOUS_WINDOW, ModelLimits
from agent.session.backoff import Backoff
from agent.session.transcript import Transcript
from agent.tools.registry import Tool

__all__ = ["ContextCompressor", "resolve_model_threshold"]

log = logging.getLogger(__name__)


_BUDGET_WITHOUT_A_MODEL = compute_budget(CompactionPolicy(), "", CAUTIOUS_WINDOW)


class ContextCompressor(ContextEngine):
    """The built-in engine, which replaces the middle of a conversation with a summary.

    It is used in two ways. A scheduler calls `compact` with a job, which brings its own budget.
    Other programs use the `ContextEngine` methods, and for them it keeps a budget and a back-off.
    """

    works_in_background = True

    def __init__(
        self,
        policy: CompactionPolicy | None = None,
        *,
        summariser: Summariser | None = None,
        archive: Transcript | None = None,
        clock: Clock = REAL_TIME,
    ) -> None:
        self._policy = policy or CompactionPolicy()
        self._summariser = summariser
        self._archive = archive
        self._clock = clock
        self._backoff = Backoff()
        self.protect_last_n = self._policy.protect_last_n
        self._use_budget(_BUDGET_WITHOUT_A_MODEL)

    # As a ContextEngine

    @property
    def name(self) -> str:
        return "compressor"

    def update_model(
        self,
        model: str,
        context_length: int,
        base_url: str = "",
        api_key: str = "",
        provider: str = "",
        api_mode: str = "",
    ) -> None:
        """Given a `base_url` or a `provider`, this model also writes the summaries."""
        if base_url or provider:
            endpoint = Endpoint.of(provider or "custom", model, base_url, api_key, api_mode)
            main = Model(endpoint, ModelLimits(context_length), clock=self._clock)
            self._summariser = Summariser(main)
        self._use_budget(compute_budget(self._policy, model, context_length))

    def _use_budget(self, budget: Budget) -> None:
        self._budget = budget
        self.context_length = budget.window
        self.threshold_tokens = budget.trigger
        self.threshold_percent = budget.trigger / budget.window

    def update_from_response(self, usage: Mapping[str, int]) -> None:
        self.last_prompt_tokens = usage.get("prompt_tokens", 0)
        self.last_completion_tokens = usage.get("completion_tokens", 0)
        self.last_total_tokens = usage.get("total_tokens", 0)

    def should_compress(self, prompt_tokens: int | None = None) -> bool:
        tokens = self.last_prompt_tokens if prompt_tokens is None else prompt_tokens
        due = self._policy.enabled and tokens >= self.threshold_tokens
        return due and self._backoff.allows(tokens, self.context_length, self._clock.now())

    async def compress(
        self,
        messages: list[Message],
        current_tokens: int | None = None,
        focus_topic: str | None = None,
    ) -> list[Message]:
        snapshot = Snapshot(list(messages), self._budget, current_tokens or 0, focus=focus_topic)
        job = await snapshot.measure()
        result = await self.compact(job)
        self._backoff.record(result, job.tokens, self._clock.now())
        if not isinstance(result.outcome, Compacted):
            return messages
        self.compression_count += 1
        self.last_prompt_tokens = result.outcome.tokens_after
        return result.outcome.messages

    # As a scheduler's engine

    @staticmethod
    def tools(transcript: Transcript, window: int) -> list[Tool]:
        """The tools that this engine offers the model."""
        return []

    async def is_due(self, tokens: int, budget: Budget) -> bool:
        return tokens >= budget.trigger

    async def compact(self, job: CompactionJob) -> EngineResult:
        """Run the four phases, and stop early where no summary is needed or can be had.

        A failed summary changes nothing, unless the request cannot fit. Then a digest that code
        builds stands in for it.
        """
        messages = await asyncio.to_thread(lambda: clip_oversized(repair(job.messages), job))
        was_clipped = bool(clipping_notices(job.messages, messages))
        clipped_tokens = await asyncio.to_thread(job.total, messages)
        if was_clipped and clipped_tokens < job.budget.target:
            return EngineResult(await self._finish(messages, job))

        plan = await asyncio.to_thread(self._plan, messages, job)
        if not plan.middle and "digest" not in plan.previous:
            return EngineResult(await self._finish(plan.head + plan.old_summary + plan.tail, job))

        try:
            summary = await self._summarise(plan, job)
        except SummaryFailed as error:
            log.warning("No summary: %s", error)
            failure = Failed(str(error), self._clock.now() + (error.retry_after or 0))
        else:
            messages = await asyncio.to_thread(assemble, plan, summary, job)
            return EngineResult(await self._finish(messages, job), summarised=True)

        if not job.must_shrink:
            return EngineResult(failure, failure=failure)
        if was_clipped and clipped_tokens <= job.budget.limit:
            return EngineResult(await self._finish(messages, job), failure=failure)
        messages = await asyncio.to_thread(assemble, plan, await self._digest(plan, job), job)
        outcome = await self._finish(messages, job, NOTICE.format(failure.reason))
        return EngineResult(outcome, failure=failure)

    def _plan(self, messages: list[Message], job: CompactionJob) -> Plan:
        """Find the boundaries, leaving room for the summary, and prune what lies between them."""
        written_by_code = job.tokens_of(render_summary({"body": ""}, job)) + job.budget.extracts
        summary_tokens = written_by_code + job.budget.summary_tokens(job.tokens)
        plan = split(messages, job, self._policy, summary_tokens, self.protect_first_n)
        return replace(plan, middle=prune(plan.middle, plan.tail))

    async def _summarise(self, plan: Plan, job: CompactionJob) -> SummaryData:
        if self._summariser is None:
            raise SummaryFailed("no model is set to write summaries")
        if job.overdue:
            raise SummaryFailed("the summary took too long")
        unsummarised = await self._unsummarised(plan.previous)
        return await self._write_summary(self._summariser, unsummarised, plan, job)

    async def _unsummarised(self, previous: SummaryData) -> list[Message]:
        """The messages that a digest has stood in for since the last working summary."""
        if self._archive and "gap" in previous:
            return prune(await self._archive.between(*previous["gap"]))
        if "digest" in previous:
            return [note("user", "\n".join(previous["digest"]))]
        return []

    async def _write_summary(
        self, summariser: Summariser, unsummarised: list[Message], plan: Plan, job: CompactionJob
    ) -> SummaryData:
        """Ask within the cached request, if that holds all there is to read, or else afresh."""
        body = None if unsummarised else await summariser.summarise_from_cache(plan, job)
        if body is None:
            span = unsummarised + plan.middle
            body = await summariser.summarise(span, plan.previous["body"], job)
        return {"body": body}

    async def _digest(self, plan: Plan, job: CompactionJob) -> SummaryData:
        return await asyncio.to_thread(build_digest, plan, job)

    async def _finish(self, messages: list[Message], job: CompactionJob, *notices: str) -> Outcome:
        """Make the new list fit. It counts as a compaction only if it is smaller than the old."""
        messages = await asyncio.to_thread(fit, messages, job, self._policy.min_tail_user_messages)
        tokens_after = await asyncio.to_thread(job.total, messages)
        if tokens_after >= await asyncio.to_thread(job.total, job.messages):
            return Skipped("the conversation is already as short as compaction can make it")
        notices += clipping_notices(job.messages, messages)
        return Compacted(unbind_reasoning(messages), job.tokens, tokens_after, notices)
