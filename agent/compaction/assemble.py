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
_OTHER_ROLE = {"user": "assistant", "assistant": "user"}


def _active_task(job: CompactionJob) -> str:
    """The latest request, unless it has been answered.

    The request also stays in the context word for word, so a very long one is clipped here.
    """
    requests = latest_requests(job.messages)
    if not requests:
        return _NO_TASK
    last = job.messages[-1]
    if last["role"] == "assistant" and not calls_of(last):
        return _NO_TASK
    max_tokens = min(job.budget.room // 4, 2 * job.budget.summary_ceiling)
    return redact(text_of(clip(requests[0], max_tokens, job)))


def render_summary(data: SummaryData, job: CompactionJob) -> str:
    """The summary as the model reads it: preamble, task, the model's notes, digest and extracts."""
    task = f"## Active Task\n{_active_task(job)}"
    digest = "\n".join([_DIGEST_HEADING, *data["digest"]]) if "digest" in data else ""
    extracts = render_extracts(data.get("traces", {}))
    return "\n\n".join(filter(None, [prompts.PREAMBLE, task, data["body"], digest, extracts]))


def refresh_summary(messages: list[Message], job: CompactionJob) -> list[Message]:
    """Render a new summary (one with no id yet) again, with the Active Task that `job` has now.

    A draft is written from a snapshot. By the time it is committed, the conversation may have
    answered that request or moved on to another.
    """
    return [
        {**m, "content": render_summary(m["summary"], job)}
        if "summary" in m and "id" not in m
        else m
        for m in messages
    ]


def assemble(plan: Plan, data: SummaryData, job: CompactionJob) -> list[Message]:
    """Build the compacted history: the head, a summary message made from `data`, and the tail.

    The summary gains its extracts, and the system prompt a note that there has been a compaction.
    User and assistant keep alternating: if the summary has to take the role that the tail opens
    with, a short bridge message in the other role goes between them.
    """
    if extracts := build_extracts(plan, job):
        data = {**data, "traces": extracts}
    head = list(plan.head)
    if head and head[0]["role"] == "system":
        head[0] = with_compaction_note(head[0])

    role_before = head[-1]["role"] if head else "system"
    role_after = plan.tail[0]["role"]
    role = _summary_role(role_before, role_after)
    middle: list[Message] = [
        {"role": role, "content": render_summary(data, job), "origin": "summary", "summary": data}
    ]
    if role == role_after:
        bridge_role = _OTHER_ROLE[role]
        middle.append({"role": bridge_role, "content": _BRIDGES[bridge_role], "origin": "summary"})
    return head + middle + plan.tail


def _summary_role(before: str, after: str) -> str:
    """The role that differs from the one before. After a tool result, from the one that follows."""
    neighbour = after if before == "tool" else before
    return _OTHER_ROLE.get(neighbour, "user")
