"""A conversation whose thread Codex owns. Our transcript is its record, and is never shortened."""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path

from agent.codex.model import CodexModel
from agent.codex.process import CodexDied
from agent.codex.thread import (
    CodexEvent,
    CodexThread,
    InputAccepted,
    ThreadCompacted,
    UsageReported,
)
from agent.compaction.fit import excerpt
from agent.compaction.summary import render
from agent.context.context import AgentOptions, Context
from agent.events import (
    Compacted,
    Event,
    Failed,
    Notice,
    Outcome,
    Retrying,
    Skipped,
    TextDelta,
    ToolStarted,
)
from agent.history.system_prompt import first_block
from agent.loop import events_for, finish
from agent.memory.pins import describe_standing, last_announced
from agent.messages import Message, is_request, text_of
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.pricing import Purpose, Spend
from agent.providers.wire import Reply, shown_text
from agent.session.transcript import Transcript
from agent.tools.registry import Approve, Tool

log = logging.getLogger(__name__)

_RESTARTED = "The Codex process stopped, so I have started it again and resumed this conversation."
_LOST = "Codex no longer has this conversation's thread, so I gave it the history in a new one."
_GO_ON = "[Your last turn was cut short. Finish it, without repeating what is done.]"


class CodexContext(Context):
    def __init__(
        self,
        transcript: Transcript,
        setup: AgentOptions,
        tools: Sequence[Tool],
        workspace: Path,
        approve: Approve,
    ) -> None:
        super().__init__(transcript, setup, tools)
        assert isinstance(setup.model, CodexModel)
        self._supervisor = setup.model.supervisor
        self._workspace = workspace
        self._approve = approve
        self._route = transcript.state.route
        self._thread: CodexThread | None = None
        self._notices: list[str] = []

    async def run_turn(self) -> AsyncGenerator[Event, None]:
        """Codex runs the loop. If it dies, it gets one more try."""
        await self.transcript.permit_call()
        for event in events_for(await self.prepare()):
            yield event
        for last_try in (False, True):
            try:
                thread = await self._open()
                turn = thread.turn(self._input(), self.setup.model.endpoint)
                async with aclosing(self._follow(turn)) as events:
                    async for each in events:
                        yield finish(each, each.text.strip()) if isinstance(each, Reply) else each
                return
            except CodexDied:
                if last_try:
                    raise

    async def prepare(self) -> Outcome | None:
        return await self.compact_soon() if self.tokens >= self.budget.trigger else None

    async def compact_soon(self) -> Outcome | None:
        ours_to_start = self.setup.policy.codex_app_server_auto == "hermes"
        return await self.compact() if ours_to_start and self.may_compact() else None

    def look_ahead(self) -> None:
        """Codex writes its own summaries."""

    async def compact(self, focus: str | None = None) -> Outcome:
        if not self._route.codex_thread:
            return Skipped("Codex has no thread for this session yet")
        guard = self.transcript.state.guard
        self.compactor.attempted_at = len(self.transcript.messages)
        try:
            await self.transcript.permit_call()
            async with aclosing(self._follow((await self._open()).compact(), asked=True)) as events:
                happened = [event async for event in events]
        except ProviderError as error:
            guard.record_failure(self.setup.clock.now())
            return Failed(str(error), guard.retry_at)
        outcome = next((event for event in happened if isinstance(event, Compacted)), None)
        if outcome is None:
            return Skipped("Codex found nothing to compact")
        guard.record_summary()
        guard.record_saving(outcome.tokens_before, outcome.tokens_after)
        return replace(outcome, notices=tuple(e.text for e in happened if isinstance(e, Notice)))

    def seen_by_model(self) -> list[Message]:
        boundary = self._route.codex_boundary if self._route.codex_thread else 0
        return [message for message in self.transcript.messages if message["id"] > boundary]

    async def _open(self) -> CodexThread:
        process, route = await self._supervisor.process(), self._route
        if self._thread and (self._thread.process, self._thread.id) == (
            process,
            route.codex_thread,
        ):
            return self._thread
        if self._thread and self._thread.process is not process:
            self._notices.append(_RESTARTED)
        self._workspace.mkdir(parents=True, exist_ok=True)
        instructions = text_of(first_block(self.transcript.messages[0]))
        options = {"cwd": str(self._workspace), "developerInstructions": instructions}
        opening = partial(
            CodexThread.open, process, self.setup.model.endpoint, self.tools, **options
        )
        try:
            self._thread = await opening(known=route.codex_thread)
        except ProviderError as error:
            if error.kind is not ErrorKind.REFUSED or not route.codex_thread:
                raise
            log.warning("A Codex thread cannot be resumed. %s", error)
            self._notices.append(_LOST)
            self._thread = await opening()
        self._thread.approve = self._approve
        if self._thread.id != route.codex_thread:
            route.codex_thread, route.codex_has, route.codex_boundary = self._thread.id, 0, 0
            route.codex_needs_rules = True
        return self._thread

    def _input(self) -> str:
        """The request, after whatever else the thread has missed."""
        messages = self.transcript.messages
        missed = [message for message in messages[1:] if message["id"] > self._route.codex_has]
        request = shown_text(missed.pop()) if missed and is_request(missed[-1]) else _GO_ON
        if self._route.codex_has and missed[:1] and missed[0]["role"] == "assistant":
            del missed[0]  # Its own answer.
        history = excerpt("\n\n".join(map(render, missed)), self.budget.window, None)
        rules = describe_standing(last_announced(messages)) if self._route.codex_needs_rules else ""
        earlier = history and f"<earlier-in-this-chat>\n{history}\n</earlier-in-this-chat>"
        return "\n\n".join(filter(None, [earlier, rules, request]))

    async def _follow(
        self, happenings: AsyncGenerator[CodexEvent, None], asked: bool = False
    ) -> AsyncGenerator[Event | Reply, None]:
        while self._notices:
            yield Notice(self._notices.pop(0))
        before = self.tokens
        async with aclosing(happenings):
            async for happening in happenings:
                match happening:
                    case InputAccepted() if not asked:
                        self._route.codex_has = max(m["id"] for m in self.transcript.messages)
                        self._route.codex_needs_rules = False
                        await self.transcript.save_state()
                    case UsageReported():
                        before = max(before, happening.size)
                        self._measure(happening, "summary" if asked else "reply")
                    case ThreadCompacted():
                        yield await self._record(before)
                        before = self.tokens
                    case TextDelta() | ToolStarted() | Notice() | Retrying() | Reply():
                        yield happening

    def _measure(self, measured: UsageReported, purpose: Purpose) -> None:
        if measured.usage.prompt_tokens:
            self.transcript.record(Spend.at(self.setup.model.endpoint, purpose, measured.usage))
        self._meter.set(measured.size, self.transcript.messages)
        if measured.window and self.setup.model.limits.source != "setting":
            self._meter.window = measured.window
            self._set_budget()

    async def _record(self, before: int) -> Compacted:
        messages = self.transcript.messages
        answered = [message["id"] for message in messages if message["role"] != "user"]
        self._route.codex_boundary, self._route.codex_needs_rules = max(answered), True
        await self.transcript.mark_boundary(result := Compacted(messages[:], before, self.tokens))
        return result
