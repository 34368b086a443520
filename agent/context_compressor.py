"""The built-in context engine: prune, find the boundaries, summarise, assemble."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace

from agent.clock import REAL_TIME, Clock
from agent.compaction.assemble import assemble, summary_text
from agent.compaction.boundaries import Plan, split
from agent.compaction.budget import (
    Budget,
    CompactionPolicy,
    compute_budget,
    resolve_model_threshold,
)
from agent.compaction.digest import NOTICE, digest
from agent.compaction.fit import clip_oversized, clipping_notices, fit
from agent.compaction.job import CompactionJob
from agent.compaction.prune import prune
from agent.compaction.summary import Summariser, SummaryFailed
from agent.context_engine import ContextEngine
from agent.events import Compacted, Failed, Outcome, Skipped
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


class ContextCompressor(ContextEngine):
    """Replaces the middle of a conversation with a summary.

    On its own it learns which model to ask from `update_model`.
    """

    def __init__(
        self,
        policy: CompactionPolicy | None = None,
        *,
        summariser: Summariser | None = None,
        archive: Transcript | None = None,
        guard: Backoff | None = None,
        clock: Clock = REAL_TIME,
    ) -> None:
        self._policy = policy or CompactionPolicy()
        self._summariser = summariser
        self._archive = archive
        self._guard = guard or Backoff()
        self._clock = clock
        self.protect_last_n = self._policy.protect_last_n
        self.adopt(compute_budget(self._policy, "", CAUTIOUS_WINDOW))

    @property
    def name(self) -> str:
        return "compressor"

    def tools(self) -> list[Tool]:
        return []

    def adopt(self, budget: Budget) -> None:
        """Work to a budget that the host has computed."""
        self._budget = budget
        self.context_length = budget.window
        self.threshold_tokens = budget.trigger
        self.threshold_percent = budget.trigger / budget.window

    def update_model(
        self,
        model: str,
        context_length: int,
        base_url: str = "",
        api_key: str = "",
        provider: str = "",
        api_mode: str = "",
    ) -> None:
        separate = self._summariser.separate if self._summariser else None
        if base_url or provider:
            endpoint = Endpoint.of(provider or "custom", model, base_url, api_key, api_mode)
            main = Model(endpoint, ModelLimits(context_length), clock=self._clock)
            self._summariser = Summariser(main, separate)
        its_window = separate.limits.window if separate else None
        self.adopt(
            compute_budget(self._policy, model, context_length, self._budget.fixed, its_window)
        )

    def update_from_response(self, usage: Mapping[str, int]) -> None:
        self.last_prompt_tokens = usage.get("prompt_tokens", 0)
        self.last_completion_tokens = usage.get("completion_tokens", 0)
        self.last_total_tokens = usage.get("total_tokens", 0)

    def should_compress(self, prompt_tokens: int | None = None) -> bool:
        tokens = self.last_prompt_tokens if prompt_tokens is None else prompt_tokens
        due = self._policy.enabled and tokens >= self.threshold_tokens
        return due and self._guard.allows(tokens, self.context_length, self._clock.now())

    async def compress(
        self,
        messages: list[Message],
        current_tokens: int | None = None,
        focus_topic: str | None = None,
    ) -> list[Message]:
        job = await CompactionJob.measure(messages, self._budget, current_tokens, focus_topic)
        outcome = await self.compact(job)
        return outcome.messages if isinstance(outcome, Compacted) else messages

    async def compact(self, job: CompactionJob) -> Outcome:
        """`compress`, with an account of what happened."""
        messages = await asyncio.to_thread(lambda: clip_oversized(repair(job.messages), job))
        clipped = bool(clipping_notices(job.messages, messages))
        if clipped and job.total(messages) < job.budget.target:
            return await self._conclude(messages, job)

        plan = await asyncio.to_thread(self._plan, messages, job)
        if not plan.middle and "digest" not in plan.previous:
            return await self._conclude(plan.head + plan.old_summary + plan.tail, job)

        try:
            summary, notices = await self._summarise(plan, job), []
        except SummaryFailed as failure:
            log.warning("No summary: %s", failure)
            self._guard.record_failure(self._clock.now(), failure.retry_after)
            if not job.must_shrink:
                return Failed(str(failure), self._guard.retry_at)
            if clipped and job.total(messages) <= job.budget.limit:
                return await self._conclude(messages, job)
            summary = await self._digest(plan, job)
            notices = [NOTICE.format(failure)]
        messages = await asyncio.to_thread(assemble, plan, summary, job)
        return await self._conclude(messages, job, *notices)

    def _plan(self, messages: list[Message], job: CompactionJob) -> Plan:
        written_by_code = job.tokens_of(summary_text({"body": ""}, job)) + job.budget.extracts
        summary_tokens = written_by_code + job.budget.summary_tokens(job.tokens)
        plan = split(messages, job, self._policy, summary_tokens, self.protect_first_n)
        return replace(plan, middle=prune(plan.middle, plan.tail))

    async def _summarise(self, plan: Plan, job: CompactionJob) -> SummaryData:
        if self._summariser is None:
            raise SummaryFailed("no model is set to write summaries")
        if job.overdue:
            raise SummaryFailed("the summary took too long")
        summary = await self._write(
            self._summariser, await self._unsummarised(plan.previous), plan, job
        )
        self._guard.record_summary()
        return summary

    async def _write(
        self, summariser: Summariser, unsummarised: list[Message], plan: Plan, job: CompactionJob
    ) -> SummaryData:
        body = None if unsummarised else await summariser.summarise_from_cache(plan, job)
        if body is None:
            body = await summariser.summarise(
                unsummarised + plan.middle, plan.previous["body"], job
            )
        return {"body": body}

    async def _digest(self, plan: Plan, job: CompactionJob) -> SummaryData:
        return await asyncio.to_thread(digest, plan, job)

    async def _unsummarised(self, previous: SummaryData) -> list[Message]:
        """The messages that a digest has stood in for since the last working summary."""
        if self._archive and "gap" in previous:
            return prune(await self._archive.between(*previous["gap"]))
        return [note("user", "\n".join(previous["digest"]))] if "digest" in previous else []

    async def _conclude(
        self, messages: list[Message], job: CompactionJob, *notices: str
    ) -> Outcome:
        messages = await asyncio.to_thread(fit, messages, job, self._policy.min_tail_user_messages)
        before, after = job.total(job.messages), job.total(messages)
        self._guard.record_saving(job.tokens, job.tokens if after >= before else after)
        if after >= before:
            return Skipped("the conversation is already as short as compaction can make it")
        self.compression_count += 1
        self.last_prompt_tokens = after
        notices += clipping_notices(job.messages, messages)
        return Compacted(unbind_reasoning(messages), job.tokens, after, notices)
