"""Phase 4: put head, summary and tail together."""

from agent.compaction import prompts
from agent.compaction.boundaries import Plan
from agent.compaction.extracts import build_extracts, render_extracts
from agent.compaction.fit import clip
from agent.compaction.job import CompactionJob
from agent.history.system_prompt import with_compaction_note
from agent.messages import Message, SummaryData, calls_of, latest_requests, text_of
from agent.redaction import redact

_NO_TASK = "None. Every request so far has been answered."
_DIGEST_HEADING = "## Not Yet Summarised\nExtracts only; session_search reads these in full."
_BRIDGES = {"assistant": "Noted.", "user": "Go on."}
_OTHER = {"user": "assistant", "assistant": "user"}


def _active_task(job: CompactionJob) -> str:
    """The latest request unless it has been answered. A very long one is not shown twice."""
    requests = latest_requests(job.messages)
    if not requests or (job.messages[-1]["role"] == "assistant" and not calls_of(job.messages[-1])):
        return _NO_TASK
    longest = min(job.budget.room // 4, 2 * job.budget.summary_ceiling)
    return redact(text_of(clip(requests[0], longest, job)))


def summary_text(data: SummaryData, job: CompactionJob) -> str:
    digest = "\n".join([_DIGEST_HEADING, *data["digest"]]) if "digest" in data else ""
    task, extracts = f"## Active Task\n{_active_task(job)}", render_extracts(data.get("traces", {}))
    return "\n\n".join(filter(None, [prompts.PREAMBLE, task, data["body"], digest, extracts]))


def refresh_summary(messages: list[Message], job: CompactionJob) -> list[Message]:
    """The conversation has gone on since the summary was written, and its task with it."""
    return [
        {**m, "content": summary_text(m["summary"], job)} if "summary" in m and "id" not in m else m
        for m in messages
    ]


def assemble(plan: Plan, data: SummaryData, job: CompactionJob) -> list[Message]:
    if extracts := build_extracts(plan, job):
        data = {**data, "traces": extracts}
    head = [
        with_compaction_note(message) if i == 0 and message["role"] == "system" else message
        for i, message in enumerate(plan.head)
    ]
    before, after = head[-1]["role"] if head else "system", plan.tail[0]["role"]
    role = _OTHER.get(before) or (_OTHER.get(after, "user") if before == "tool" else "user")
    middle: list[Message] = [
        {"role": role, "content": summary_text(data, job), "origin": "summary", "summary": data}
    ]
    if role == after:
        middle.append(
            {"role": _OTHER[role], "content": _BRIDGES[_OTHER[role]], "origin": "summary"}
        )
    return head + middle + plan.tail
