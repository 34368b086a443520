"""Commands about the model and its window."""

from agent.codex.agent import CodexContext
from agent.events import Compacted, Failed, Skipped
from agent.history.reasoning import unbind_reasoning
from agent.history.repair import repair
from agent.loop import events_for
from agent.memory.pins import fit_facts, restate_standing
from gateway.commands.invocation import Invocation
from gateway.models.describe import describe_caching, describe_model, describe_rereading, notices
from gateway.store.compactions import plan_undo


async def status(invocation: Invocation) -> str:
    context, session = (
        await invocation.conversation.context(),
        invocation.conversation.transcript.session,
    )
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


async def compress(invocation: Invocation) -> str:
    context = await invocation.conversation.context()
    with invocation.services.delivery.preview(invocation.message):
        outcome = await context.compact(focus=invocation.argument or None)
    for event in events_for(outcome):
        await invocation.turn.report(event)
    match outcome:
        case Compacted(tokens_before=before, tokens_after=after):
            return f"Compacted from {before:,} to {after:,} tokens. The originals stay searchable."
        case Skipped(reason):
            return f"Nothing to compact: {reason}."
        case Failed(reason):
            return f"Nothing has changed, because there was no summary: {reason.rstrip('.')}."


async def uncompress(invocation: Invocation) -> str:
    context, transcript = (
        await invocation.conversation.context(),
        invocation.conversation.transcript,
    )
    database = invocation.conversation.database
    if isinstance(context, CodexContext):
        return "Codex holds this conversation's thread, and cannot undo a compaction."
    if not (found := await plan_undo(database, transcript.lineage_id, transcript.messages)):
        return "This session has no compaction to undo."
    standing = fit_facts(await transcript.standing(), context.budget.window)
    messages = unbind_reasoning(repair(restate_standing(found.messages, standing)))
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


async def model(invocation: Invocation) -> str:
    if not invocation.argument or len(invocation.argument.split()) > 1:
        hint = "Switch with /model <name> or /model <provider>:<name>; /model default goes back."
        return "\n".join([*describe_model(await invocation.conversation.context()), hint])
    choice = None if invocation.argument.lower() == "default" else invocation.argument
    context = await invocation.conversation.switch_model(choice)
    told = notices(context, invocation.conversation.services.config)
    return "\n".join([*describe_model(context), *told, await describe_rereading(context)])
