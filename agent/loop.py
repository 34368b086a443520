"""The agent loop: ask the model, run its tools, repeat."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from agent.compaction.fit import excerpt
from agent.compaction.prune import shortened_copy
from agent.context.context import Context
from agent.events import Compacted, Event, Finished, Notice, Outcome, StepDone, ToolStarted
from agent.history.images import without_images
from agent.history.reasoning import strip_reasoning
from agent.history.repair import repair, unanswered_calls
from agent.messages import ToolCall, calls_of, is_checkpoint, note, text_of
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.wire import Reply
from agent.tools.registry import ToolResult, page_size

log = logging.getLogger(__name__)

_PAGE_FOOTER = 200  # What a tool may add to a full page.
_RECOVERIES = 6
_CUT_CALL = ToolResult.error(
    "The reply was cut off inside this call, so it did not run. Send less."
)
_STOP_NOTES = {
    "length": "[The reply stops here: it reached the model's output limit.]",
    "refusal": "[The model declined to go on.]",
}


async def run_turn(context: Context) -> AsyncGenerator[Event, None]:
    """Answer the conversation as it stands. The last event is `Finished`.

    Calls at its end that have no result are run first, so stub any whose outcome is unknown.
    """
    transcript, said = context.transcript, ""
    progress = transcript.state.progress
    for call in unanswered_calls(transcript.messages):
        yield ToolStarted(call["function"]["name"])
        await _keep(context, call, await context.tools.run(call))

    while True:
        async with aclosing(_ask(context)) as events:
            async for event in events:
                if isinstance(event, Reply):
                    reply = event
                    continue
                progress.compactions += isinstance(event, Compacted)
                yield event
        said = text_of(reply.message).strip() or said
        if not reply.calls or reply.stop == "refusal":
            yield finish(reply, said)
            return
        progress.steps += 1
        if reason := progress.reason_to_stop(context.setup.limits):
            yield Finished(note("assistant", reason), reason)
            return

        context.look_ahead()
        async with aclosing(_run_calls(context, reply)) as started:
            async for each in started:
                yield each
        yield StepDone()


async def _run_calls(context: Context, reply: Reply) -> AsyncGenerator[ToolStarted, None]:
    """Neighbours that only read run together. Results are stored in the order of the calls."""
    history = context.transcript.messages
    asked = repair([*history, reply.message])[len(history)]
    await context.transcript.append(asked)
    stored = iter(calls_of(asked))

    async def run(call: ToolCall) -> ToolResult:
        cut = reply.stop == "length" and call is reply.calls[-1]
        return _CUT_CALL if cut else await context.tools.run(call)

    for batch in context.tools.batches(reply.calls):
        for call in batch:
            yield ToolStarted(call["function"]["name"])
        for result in await asyncio.gather(*map(run, batch)):
            await _keep(context, next(stored), result)


async def _keep(context: Context, call: ToolCall, result: ToolResult) -> None:
    context.transcript.state.progress.note_call(call, result.text)
    message, size = result.answering(call), page_size(context.setup.model.limits.window)
    if len(text := text_of(message)) <= size + _PAGE_FOOTER:
        await context.transcript.append(message)
    else:
        await context.transcript.append_shortened(
            message, lambda whole: shortened_copy(whole, excerpt(text, size, whole["id"]))
        )


async def _ask(context: Context) -> AsyncGenerator[Event | Reply, None]:
    """One model call, with the compactions and repairs that it takes to get an answer."""
    await context.transcript.permit_call()
    outcome = await context.prepare()
    for recoveries_left in reversed(range(_RECOVERIES + 1)):
        for report in events_for(outcome):
            yield report
        try:
            async with aclosing(context.setup.model.stream(context.request())) as events:
                async for event in events:
                    if isinstance(event, Reply) and (warning := context.observe(event.usage)):
                        yield Notice(warning)
                    if isinstance(event, Reply) and is_checkpoint(event.message):
                        context.note_checkpoint()
                    yield event
            return
        except ProviderError as error:
            if not recoveries_left:
                raise
            outcome = await _recover(context, error)
            if error.kind is ErrorKind.IMAGE:
                yield Notice(f"The model gets a note in place of the pictures. {error}")


async def _recover(context: Context, error: ProviderError) -> Compacted | None:
    """Change the request so that it is worth sending again, or raise the error."""
    messages = context.transcript.messages
    if error.kind is ErrorKind.COMPACTION and context.request().compact_at:
        log.warning("Server-side compaction is off for this session. %s", error)
        context.transcript.state.route.compaction_refused = True
        return None
    if error.kind is ErrorKind.IMAGE and (blind := without_images(messages)) != messages:
        await context.rewrite(blind)
        return None
    if error.kind is ErrorKind.REASONING and (stripped := strip_reasoning(messages)) != messages:
        await context.rewrite(stripped)
        return outcome if isinstance(outcome := await context.prepare(), Compacted) else None
    if error.kind is ErrorKind.OVERFLOW and isinstance(
        shrunk := await context.recover(error), Compacted
    ):
        return shrunk
    raise error


def events_for(outcome: Outcome | None) -> Iterator[Event]:
    if isinstance(outcome, Compacted):
        yield outcome
        yield from map(Notice, outcome.notices)


def finish(reply: Reply, said: str) -> Finished:
    """Some models say their piece beside a tool call and then have nothing to add."""
    text = "\n\n".join(filter(None, [said, _STOP_NOTES.get(reply.stop)]))
    text = text or "[The model gave an empty reply.]"
    usable = reply.text.strip() and not reply.calls
    return Finished(reply.message if usable else note("assistant", text), text)
