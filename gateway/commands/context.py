"""Commands about the model and its window."""

from agent.codex.agent import CodexContext
from agent.events import Compacted, Failed, Skipped
from agent.history.reasoning import unbind
from agent.history.repair import repair
from agent.loop import reports
from agent.memory.pins import fitted, restated
from gateway.commands.invocation import Call
from gateway.models.describe import describe_caching, describe_model, describe_rereading, notices
from gateway.store.compactions import undoing


async def status(call: Call) -> str:
    context, session = await call.conversation.context(), call.conversation.transcript.session
    return "\n".join(
        [
            f"Session: {session.title or 'untitled'} ({session.id})",
            *describe_model(context),
            f"Context: {context.tokens:,} tokens, {context.tokens / context.budget.window:.0%} "
            f"of the window, in {len(context.transcript.messages) - 1} messages",
            f"Compactions: {session.compactions}",
            describe_caching(context),
        ]
    )


async def compress(call: Call) -> str:
    context = await call.conversation.context()
    with call.services.delivery.preview(call.message):
        outcome = await context.compact(focus=call.argument or None)
    for event in reports(outcome):
        await call.turn.report(event)
    match outcome:
        case Compacted(tokens_before=before, tokens_after=after):
            return f"Compacted from {before:,} to {after:,} tokens. The originals stay searchable."
        case Skipped(reason):
            return f"Nothing to compact: {reason}."
        case Failed(reason):
            return f"Nothing has changed, because there was no summary: {reason.rstrip('.')}."


async def uncompress(call: Call) -> str:
    context, transcript = await call.conversation.context(), call.conversation.transcript
    database = call.conversation.database
    if isinstance(context, CodexContext):
        return "Codex holds this conversation's thread, and cannot undo a compaction."
    if not (found := await undoing(database, transcript.thread_id, transcript.messages)):
        return "This session has no compaction to undo."
    standing = fitted(await transcript.standing(), context.budget.window)
    messages = unbind(repair(restated(found.messages, standing)))
    tokens = await context.size_of(messages)
    if tokens > context.budget.limit:
        return (
            f"Nothing has changed: that would take about {tokens:,} tokens, and "
            f"{context.budget.limit:,} fit. /search finds the originals, or try a larger /model."
        )
    transcript.state.guard.pause(tokens)
    await transcript.undo(found.compaction, messages)
    await context.remeasure(tokens)
    return (
        f"The last compaction is undone, and the context has about {tokens:,} tokens. "
        "I will not compact again until it has grown by a tenth of the window."
    )


async def model(call: Call) -> str:
    if not call.argument or len(call.argument.split()) > 1:
        hint = "Switch with /model <name> or /model <provider>:<name>; /model default goes back."
        return "\n".join([*describe_model(await call.conversation.context()), hint])
    choice = None if call.argument.lower() == "default" else call.argument
    context = await call.conversation.switch_model(choice)
    told = notices(context, call.conversation.services.config)
    return "\n".join([*describe_model(context), *told, await describe_rereading(context)])
