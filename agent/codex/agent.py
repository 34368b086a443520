"""A conversation whose turns Codex runs. Our transcript is its record, and is never shortened."""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path

from agent.codex.process import CodexDied, CodexProcess, CodexSupervisor
from agent.codex.thread import (
    CodexEvent,
    CodexThread,
    InputAccepted,
    ThreadCompacted,
    UsageReported,
)
from agent.compaction.fit import excerpt
from agent.compaction.summary import render_message
from agent.context.context import Context
from agent.context.options import AgentOptions
from agent.context.throttle import Throttle
from agent.endings import finish_turn
from agent.events import (
    Compacted,
    EngineResult,
    Event,
    Failed,
    Notice,
    Outcome,
    Skipped,
    events_for,
)
from agent.history.system_prompt import first_block
from agent.memory.pins import describe_standing, last_announced
from agent.messages import is_request, text_of
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.pricing import Purpose, Spend
from agent.providers.wire import Reply, shown_text
from agent.session.transcript import Transcript
from agent.tools.registry import Approve, Tool

log = logging.getLogger(__name__)

_RESTARTED = "The Codex process stopped, so I have started it again and resumed this conversation."
_LOST = "Codex no longer has this conversation's thread, so I gave it the history in a new one."
_GO_ON = "[Your last turn was cut short. Finish it, without repeating what is done.]"


class CodexAgent:
    """An `Agent` that hands each turn to a thread in the Codex process.

    Codex runs the loop and compacts its own copy. We start a compaction only when a person asks,
    or at our trigger with `codex_app_server_auto: hermes`.
    """

    scheduler = None

    def __init__(
        self,
        transcript: Transcript,
        options: AgentOptions,
        tools: Sequence[Tool],
        supervisor: CodexSupervisor,
        workspace: Path,
        approve: Approve,
    ) -> None:
        engine_tools = options.builtin.tools(transcript, options.model.limits.window)
        self.context = Context(transcript, options, tools, engine_tools)
        self._transcript = transcript
        self._options = options
        self._supervisor = supervisor
        self._workspace = workspace
        self._approve = approve
        self._throttle = Throttle(self.context)
        self._given = transcript.state.codex
        self._thread: CodexThread | None = None
        self._notices: list[str] = []

    async def run_turn(self, *, resume: bool = False) -> AsyncGenerator[Event, None]:
        """Codex counts its own steps. If its process dies, the turn gets one more try."""
        await self._transcript.permit_call()
        if self.context.tokens >= self.context.budget.trigger:
            for event in events_for(await self.compact_soon()):
                yield event
        for is_last_try in (False, True):
            try:
                thread = await self._open_thread()
                turn = thread.turn(self._next_input(), self._options.model.endpoint)
                async with aclosing(self._follow(turn, "reply")) as events:
                    async for each in events:
                        if isinstance(each, Reply):
                            yield finish_turn(each)
                        else:
                            yield each
                return
            except CodexDied:
                if is_last_try:
                    raise

    async def compact_soon(self) -> Outcome | None:
        ours_to_start = self._options.policy.codex_app_server_auto == "hermes"
        return await self.compact() if ours_to_start and self._throttle.allows() else None

    async def compact(self, focus: str | None = None) -> Outcome:
        """Have Codex compact the thread, and wait for it. Codex takes no focus."""
        if not self.context.server_thread:
            return Skipped("Codex has no thread for this session yet")
        self._throttle.note_attempt(len(self._transcript.messages))
        try:
            await self._transcript.permit_call()
            thread = await self._open_thread()
            async with aclosing(self._follow(thread.compact(), "summary")) as stream:
                events = [event async for event in stream]
        except ProviderError as error:
            failure = Failed(str(error), retry_at=0)
            return self._throttle.record(
                EngineResult(failure, failure=failure), self.context.tokens
            )
        compacted = next((event for event in events if isinstance(event, Compacted)), None)
        if compacted is None:
            return Skipped("Codex found nothing to compact")
        notices = tuple(event.text for event in events if isinstance(event, Notice))
        result = EngineResult(replace(compacted, notices=notices), summarised=True)
        return self._throttle.record(result, compacted.tokens_before)

    async def _open_thread(self) -> CodexThread:
        """The session's thread: the one that is open, else resumed, else new."""
        process = await self._supervisor.process()
        if self._thread and self._thread.process is not process:
            self._notices.append(_RESTARTED)
        elif self._thread and self._thread.id == self.context.server_thread:
            return self._thread
        self._thread = await self._resume_or_start(process)
        if self._thread.id != self.context.server_thread:
            self.context.note_server_thread(self._thread.id)
            self._given.last_message = 0
            self._given.needs_rules = True
        return self._thread

    async def _resume_or_start(self, process: CodexProcess) -> CodexThread:
        self._workspace.mkdir(parents=True, exist_ok=True)
        open_thread = partial(
            CodexThread.open,
            process,
            self._options.model.endpoint,
            self.context.tools,
            self._approve,
            cwd=str(self._workspace),
            developerInstructions=text_of(first_block(self._transcript.messages[0])),
        )
        try:
            return await open_thread(resume=self.context.server_thread)
        except ProviderError as error:
            if error.kind is not ErrorKind.REFUSED or not self.context.server_thread:
                raise
            log.warning("A Codex thread cannot be resumed. %s", error)
            self._notices.append(_LOST)
            return await open_thread()

    def _next_input(self) -> str:
        """The request, after whatever else the thread has missed."""
        messages = self._transcript.messages
        missed = [message for message in messages[1:] if message["id"] > self._given.last_message]
        request = shown_text(missed.pop()) if missed and is_request(missed[-1]) else _GO_ON
        if self._given.last_message and missed and missed[0]["role"] == "assistant":
            del missed[0]  # Its own answer.

        parts = []
        if missed:
            history = excerpt(
                "\n\n".join(map(render_message, missed)), self.context.budget.window, None
            )
            parts.append(f"<earlier-in-this-chat>\n{history}\n</earlier-in-this-chat>")
        if self._given.needs_rules:
            parts.append(describe_standing(last_announced(messages)))
        return "\n\n".join(filter(None, [*parts, request]))

    async def _follow(
        self, events: AsyncGenerator[CodexEvent, None], purpose: Purpose
    ) -> AsyncGenerator[Event | Reply, None]:
        """Keep our records in step with the thread, and pass on the events that are the host's."""
        while self._notices:
            yield Notice(self._notices.pop(0))
        largest = self.context.tokens
        async with aclosing(events):
            async for event in events:
                match event:
                    case InputAccepted():
                        if purpose == "reply":
                            await self._record_input()
                    case UsageReported():
                        largest = max(largest, event.size)
                        self._record_usage(event, purpose)
                    case ThreadCompacted():
                        yield await self._record_compaction(tokens_before=largest)
                        largest = self.context.tokens
                    case _:
                        yield event

    async def _record_input(self) -> None:
        self._given.last_message = max(message["id"] for message in self._transcript.messages)
        self._given.needs_rules = False
        await self._transcript.save_state()

    def _record_usage(self, report: UsageReported, purpose: Purpose) -> None:
        model = self._options.model
        if report.usage.prompt_tokens:
            self._transcript.record(Spend.at(model.endpoint, purpose, report.usage))
        self.context.note_size(report.size)
        if report.window and model.limits.source != "setting":
            self.context.note_window(report.window)

    async def _record_compaction(self, tokens_before: int) -> Compacted:
        messages = self._transcript.messages
        last_answered = max(message["id"] for message in messages if message["role"] != "user")
        self.context.note_server_thread(self.context.server_thread, boundary=last_answered)
        self._given.needs_rules = True
        compacted = Compacted(messages[:], tokens_before, self.context.tokens)
        await self._transcript.mark_boundary(compacted)
        return compacted
