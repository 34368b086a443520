"""The agent loop: ask the model, run its tools, repeat."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import TypeVar

from agent.compaction.fit import excerpt
from agent.compaction.prune import shortened_copy
from agent.compaction.summary import Summariser
from agent.context.context import Context
from agent.context.drafts import Drafts, LocalDrafts
from agent.context.edits import ViewRepairer, rewrite_view
from agent.context.options import AgentOptions
from agent.context.refusals import withdraw_turn
from agent.context.scheduler import CompactionScheduler, Engine
from agent.endings import finish_early, finish_refused, finish_turn, said_in_turn
from agent.engines.plugin_engine import PluginEngine, PluginInstance
from agent.events import (
    Compacted,
    Event,
    Finished,
    Notice,
    Outcome,
    Said,
    StepDone,
    TextWithdrawn,
    ToolStarted,
    events_for,
)
from agent.history.images import without_images
from agent.history.reasoning import strip_reasoning
from agent.history.repair import repair, unanswered_calls
from agent.messages import Json, ToolCall, calls_of, is_checkpoint, text_of
from agent.nudges import nudge_for, without_failed_call, words_beside_failed_call
from agent.offload import offload
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.wire import Reply, Usage
from agent.session.loop_guard import LoopGuard
from agent.session.transcript import Transcript
from agent.tools.registry import Tool, ToolResult, page_size

log = logging.getLogger(__name__)

T = TypeVar("T")

_PAGE_FOOTER = 200  # Characters that a tool may add to a full page.
_MAX_RECOVERIES = 6
_CUT_CALL = ToolResult.error(
    "The reply was cut off inside this call, so it did not run. Send less."
)


def reset_turn(transcript: Transcript) -> None:
    """Forget how far the turn has come. A host calls this for a turn that it will not resume."""
    transcript.state.loop_guard = LoopGuard()


class LoopAgent:
    """An `Agent` that calls the model, runs the tools and compacts the view itself.

    `plugin` takes the place of the built-in engine. `on_compaction` is called as each one starts.
    """

    def __init__(
        self,
        transcript: Transcript,
        options: AgentOptions,
        tools: Sequence[Tool] = (),
        *,
        plugin: PluginInstance | None = None,
        drafts: Drafts | None = None,
        on_compaction: Callable[[], None] = lambda: None,
    ) -> None:
        self._transcript = transcript
        self._plugin = plugin
        summariser = Summariser(options.model, options.summary_model, transcript)
        builtin = options.builtin(
            options.policy, summariser=summariser, archive=transcript, clock=options.clock
        )
        engine: Engine
        if plugin:
            engine = PluginEngine(plugin, builtin)
            self.context = Context(transcript, options, tools, plugin.tools(transcript))
            plugin.use_model(options.model.endpoint, self.context.budget, summariser)
        else:
            engine = builtin
            engine_tools = builtin.tools(transcript, options.model.limits.window)
            self.context = Context(transcript, options, tools, engine_tools)
        drafts = drafts or LocalDrafts(transcript)
        self.scheduler = CompactionScheduler(self.context, engine, drafts, on_compaction)
        self._repairer = ViewRepairer(self.context)

    async def compact(self, focus: str | None = None) -> Outcome:
        return await self.scheduler.compact(focus)

    async def compact_soon(self) -> Outcome | None:
        return await self.scheduler.compact_soon()

    async def run_turn(self, *, resume: bool = False) -> AsyncGenerator[Event, None]:
        """Calls at the view's end that have no result are run first.

        So give a stub result to any whose outcome is unknown.
        """
        if not resume:
            reset_turn(self._transcript)
        for call in unanswered_calls(self._transcript.messages):
            yield ToolStarted(call["function"]["name"])
            await self._store_result(call, await self.context.tools.run(call))

        said = said_in_turn(self._transcript.messages) if resume else ""
        while True:
            async with aclosing(self._get_reply()) as events:
                async for event in events:
                    if isinstance(event, Reply):
                        reply = event
                    else:
                        said = event.text if isinstance(event, Said) else said
                        yield event
            if finished := await self._end_after(reply, said):
                reset_turn(self._transcript)
                yield finished
                return

            await self.scheduler.look_ahead()
            if (text := text_of(reply.message).strip()) not in ("", said):
                said = text
                yield Said(text)
            async with aclosing(self._run_calls(reply)) as started:
                async for each in started:
                    yield each
            yield StepDone()

    async def _end_after(self, reply: Reply, said: str) -> Finished | None:
        """The turn's end, unless this reply's calls are to run."""
        if reply.stop == "refusal":
            await withdraw_turn(self.context)
            return finish_refused(reply)
        if not reply.calls:
            return finish_turn(reply, said)
        self._loop_guard.steps += 1
        reason = self._loop_guard.reason_to_stop(self.context.options.limits)
        return finish_early(reply, said, reason) if reason else None

    @property
    def _loop_guard(self) -> LoopGuard:
        return self._transcript.state.loop_guard

    # The model

    async def prepare(self) -> Outcome | None:
        """Before a model call: make the view valid, and compact it if that is due."""
        await self._repairer.repair()
        return await self.scheduler.before_call()

    def observe(self, usage: Usage) -> str | None:
        """After a model call: record its usage. Return a warning for the user, if there is one."""
        if self._plugin:
            self._plugin.report_usage(usage)
        return self.context.note_usage(usage)

    async def _get_reply(self) -> AsyncGenerator[Event | Reply, None]:
        """A reply to act on. One that is neither an answer nor a call is asked for again."""
        for is_last_try in (False, True):
            async with aclosing(self._ask_model()) as events:
                async for event in events:
                    if isinstance(event, Reply):
                        reply = event
                    else:
                        yield event
            nudge = await self._read(reply, nudge_for)
            if is_last_try or not nudge:
                break
            words = await self._read(reply, words_beside_failed_call)
            yield Said(words) if words else TextWithdrawn()
            await self._transcript.append(*nudge)
        yield await self._read(reply, without_failed_call)

    async def _read(self, reply: Reply, reader: Callable[[Reply, Sequence[Json]], T]) -> T:
        """Search a reply's text, which may be very long, for calls to the tools on offer."""
        return await offload(len(reply.text), reader, reply, self.context.schemas)

    async def _ask_model(self) -> AsyncGenerator[Event | Reply, None]:
        """One model call, with the compactions and repairs that it takes to get a reply."""
        await self._transcript.permit_call()
        outcome = await self.prepare()
        for recoveries in range(_MAX_RECOVERIES + 1):
            if isinstance(outcome, Compacted):
                self._loop_guard.compactions += 1
            for event in events_for(outcome):
                yield event
            try:
                async with aclosing(self._stream()) as stream:
                    async for each in stream:
                        yield each
                return
            except ProviderError as error:
                yield TextWithdrawn()
                if error.kind is ErrorKind.FILTERED:
                    yield Reply("", stop="refusal", explanation=str(error))
                    return
                if recoveries == _MAX_RECOVERIES:
                    raise
                outcome = await self._recover(error)
                if error.kind is ErrorKind.IMAGE:
                    yield Notice(f"The model gets a note in place of the pictures. {error}")

    async def _stream(self) -> AsyncGenerator[Event | Reply, None]:
        model = self.context.options.model
        async with aclosing(model.stream(self.context.request())) as events:
            async for event in events:
                if isinstance(event, Reply):
                    warning = self.observe(event.usage)
                    notices = self.context.take_notices(event.overcome)
                    for text in filter(None, [warning, *notices]):
                        yield Notice(text)
                    if is_checkpoint(event.message):
                        self.context.note_checkpoint()
                yield event

    async def _recover(self, error: ProviderError) -> Outcome | None:
        """Change the request so that it is worth sending again, or raise the error."""
        messages = self._transcript.messages
        match error.kind:
            case ErrorKind.COMPACTION if self.context.server_compacts_at:
                log.warning("Server-side compaction is off for this session. %s", error)
                self.context.note_compaction_refused()
                return None
            case ErrorKind.IMAGE if without_images(messages) != messages:
                await rewrite_view(self.context, without_images(messages))
                return None
            case ErrorKind.REASONING if strip_reasoning(messages) != messages:
                await rewrite_view(self.context, strip_reasoning(messages))
                return await self.prepare()
            case ErrorKind.OVERFLOW if self._fits_with_shorter_reply(error):
                return None
            case ErrorKind.OVERFLOW:
                outcome = await self.scheduler.after_overflow(error)
                if isinstance(outcome, Compacted):
                    return outcome
        raise error

    def _fits_with_shorter_reply(self, error: ProviderError) -> bool:
        """Learn the window that the error states, and say whether only the reply was too long."""
        asked = self.context.request().max_tokens
        self.context.note_overflow(error)
        is_shorter = self.context.request().max_tokens < asked
        return is_shorter and self.context.tokens < self.context.budget.trigger

    # The tools

    async def _run_calls(self, reply: Reply) -> AsyncGenerator[ToolStarted, None]:
        """Store the reply, run its calls, and store their results in the order of the calls.

        Neighbouring calls that only read run together.
        """
        history = self._transcript.messages
        valid_reply = repair([*history, reply.message])[len(history)]
        await self._transcript.append(valid_reply)
        stored_calls = iter(calls_of(valid_reply))

        async def run(call: ToolCall) -> ToolResult:
            was_cut = reply.stop == "length" and call is reply.calls[-1]
            return _CUT_CALL if was_cut else await self.context.tools.run(call)

        for batch in self.context.tools.batches(reply.calls):
            for call in batch:
                yield ToolStarted(call["function"]["name"])
            for result in await asyncio.gather(*map(run, batch)):
                await self._store_result(next(stored_calls), result)

    async def _store_result(self, call: ToolCall, result: ToolResult) -> None:
        """Store a result whole. The view gets only the two ends of one that is over a page."""
        self._loop_guard.note_call(call, result.text)
        message = await offload(len(result.text), result.to_message, call)
        text = text_of(message)
        size = page_size(self.context.options.model.limits.window)
        if len(text) <= size + _PAGE_FOOTER:
            await self._transcript.append(message)
        else:
            await self._transcript.append_shortened(
                message, lambda whole: shortened_copy(whole, excerpt(text, size, whole["id"]))
            )
