"""Commands about the window and its compactions."""

from agent.events import Compacted, Failed, Skipped
from gateway.commands.invocation import Invocation
from gateway.delivery.sender import Delivery
from gateway.models.describe import describe_caching, describe_model
from gateway.store.effects import Change, acknowledge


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
    """The agent commits the compaction, so the reply is made to ride in that transaction."""

    def reply_to(compacted: Compacted) -> Change[None]:
        sizes = f"from {compacted.tokens_before:,} to {compacted.tokens_after:,} tokens"
        reply = f"Compacted {sizes}. The originals stay searchable."
        return acknowledge(invocation.turn.item, *compacted.notices, reply)

    agent = await invocation.conversation.agent()
    with delivery.preview(invocation.message), invocation.transcript.with_compaction(reply_to):
        outcome = await agent.compact(focus=invocation.argument or None)
    match outcome:
        case Compacted():
            await invocation.turn.report(outcome)
            return ""
        case Skipped(reason):
            return f"Nothing to compact: {reason}."
        case Failed(reason):
            return f"Nothing has changed, because there was no summary: {reason.rstrip('.')}."
