"""How a compaction's result becomes the view: it catches up, and then it is committed."""

import asyncio

from agent.compaction.assemble import refresh_summary
from agent.compaction.fit import fit
from agent.compaction.job import CompactionJob, Snapshot
from agent.context.context import Context
from agent.context.edits import attach_recall
from agent.events import Compacted, Skipped
from agent.history.reasoning import unbind_reasoning
from agent.history.repair import repair
from agent.memory.pins import fit_facts, restate_standing


def catch_up(drafted: Compacted, covered: int, job: CompactionJob) -> Compacted:
    """A draft of the job's first `covered` messages, followed by those that arrived since."""
    arrived = job.messages[covered:]
    messages = unbind_reasoning(refresh_summary(drafted.messages, job) + arrived)
    return Compacted(messages, job.tokens, job.total(messages), drafted.notices)


async def commit(
    context: Context, snapshot: Snapshot, job: CompactionJob, result: Compacted
) -> Compacted | Skipped:
    """Replace the snapshot's messages by the result's, whichever engine made it.

    Rules and facts are first restated in the system prompt, and the list is repaired and fitted.
    """
    transcript = context.transcript
    standing = fit_facts(await transcript.standing(), snapshot.budget.window)

    def finish() -> Compacted:
        messages = restate_standing(result.messages, standing, keep_notes=result.by_plugin)
        messages = fit(repair(messages), job, context.options.policy.min_tail_user_messages)
        before = max(snapshot.tokens, result.tokens_before)
        return Compacted(messages, before, job.total(messages), result.notices)

    final = await asyncio.to_thread(finish)
    context.note_new_view(final.messages, final.tokens_after)  # It is saved with the commit.
    outcome = await transcript.commit(snapshot.messages, final)
    if isinstance(outcome, Compacted):
        await attach_recall(context)  # What the request is about may have just left the view.
    else:
        context.note_new_view(transcript.messages)
    return outcome
