"""Commands about the window and its compactions."""

from agent.events import Compacted, Failed, Skipped, events_for
from agent.history.reasoning import unbind_reasoning
from agent.history.repair import repair
from agent.memory.pins import fit_facts, restate_standing
from gateway.commands.invocation import Invocation
from gateway.delivery.sender import Delivery
from gateway.models.describe import (
    describe_caching,
    describe_model,
)
from gateway.store.compactions import plan_undo
from gateway.store.db.database import Database


async def status(invocation: Invocation) -> str:
    context = await invocation.context()
    session = invocation.transcript.session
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


async def compress(invocation: Invocation, delivery: Delivery) -> str:
    agent = await invocation.conversation.agent()
    with delivery.preview(invocation.message):
        outcome = await agent.compact(focus=invocation.argument or None)
    for event in events_for(outcome):
        await invocation.turn.report(event)
    match outcome:
        case Compacted(tokens_before=before, tokens_after=after):
            return f"Compacted from {before:,} to {after:,} tokens. The originals stay searchable."
        case Skipped(reason):
            return f"Nothing to compact: {reason}."
        case Failed(reason):
            return f"Nothing has changed, because there was no summary: {reason.rstrip('.')}."


async def uncompress(invocation: Invocation, database: Database) -> str:
    agent = await invocation.conversation.agent()
    context = agent.context
    transcript = invocation.transcript
    if agent.scheduler is None:
        return "Codex holds this conversation's thread, and cannot undo a compaction."
    plan = await plan_undo(database, transcript.lineage_id, transcript.messages)
    if plan is None:
        return "This session has no compaction to undo."
    standing = fit_facts(await transcript.standing(), context.budget.window)
    messages = unbind_reasoning(repair(restate_standing(plan.messages, standing)))
    tokens = await context.size_of(messages)
    if tokens > context.budget.limit:
        return (
            f"Nothing has changed: that would take about {tokens:,} tokens, and "
            f"{context.budget.limit:,} fit. /search finds the originals, or try a larger /model."
        )
    agent.scheduler.pause(tokens)
    await transcript.undo(plan.compaction, messages)
    context.note_rewritten(tokens)
    await transcript.save_state()
    return (
        f"The last compaction is undone, and the context has about {tokens:,} tokens. "
        "I will not compact again until it has grown by a tenth of the window."
    )
