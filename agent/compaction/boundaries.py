"""Phase 2: decide what stays (head and tail) and what is summarised (the middle)."""

from dataclasses import dataclass
from itertools import takewhile

from agent.compaction.budget import CompactionPolicy
from agent.compaction.fit import clip
from agent.compaction.job import CompactionJob
from agent.compaction.prune import prune
from agent.messages import Message, Round, SummaryData, flatten, latest_requests, rounds, text_of

HEAD_MESSAGES = 3
_LARGEST_HEAD = 0.75  # Of the room below the trigger. Beyond it no compaction could help.


@dataclass(frozen=True)
class Plan:
    head: list[Message]
    middle: list[Message]
    tail: list[Message]  # It opens with any requests that were lifted out of the middle.
    old_summary: list[Message]

    @property
    def previous(self) -> SummaryData:
        """What the last compaction handed on."""
        by_another_engine = SummaryData(body="\n\n".join(map(text_of, self.old_summary)))
        return next((m["summary"] for m in self.old_summary if "summary" in m), by_another_engine)


def split(
    messages: list[Message],
    job: CompactionJob,
    policy: CompactionPolicy,
    summary_tokens: int,
    head_messages: int,
) -> Plan:
    """Plan a compaction of a valid list, leaving `summary_tokens` for the summary."""
    head, body = _take_head(messages, head_messages)
    old_summary = [message for message in messages if message.get("origin") == "summary"]
    requests = latest_requests(messages, policy.min_tail_user_messages)
    spared = set(map(id, requests))
    head = _trim_head(head, flatten(body), spared, job)

    taken = job.total(head) + summary_tokens
    taken += job.weigh(group[0] for group in body if id(group[0]) in spared)
    weights = _Weights(job, spared, job.budget.target - taken, job.budget.limit - taken)
    tail = _choose_tail(
        body, weights, policy.protect_last_n, after=head[-1]["role"] if head else ""
    )

    middle = flatten(body[: len(body) - len(tail)])
    lifted = [message for message in middle if id(message) in spared]
    if len(lifted) == len(middle):
        middle = []
    return Plan(head, middle, lifted + flatten(tail), old_summary)


def _take_head(messages: list[Message], count: int) -> tuple[list[Message], list[Round]]:
    """The first messages with their tool results, and the rest without the last summary."""
    head: list[Message] = []
    groups = rounds(messages)
    for group in takewhile(lambda g: g[0].get("origin") != "summary", groups):
        if len(head) >= count:
            break
        head += group
    body = rounds(messages[len(head) :])
    return head, [group for group in body if group[0].get("origin") != "summary"]


def _trim_head(
    head: list[Message], later: list[Message], spared: set[int], job: CompactionJob
) -> list[Message]:
    if not later:
        return head
    head = head[:HEAD_MESSAGES] + prune(head[HEAD_MESSAGES:], later)
    loose = {id(m): m for m in head if m["role"] != "system" and id(m) not in spared}
    if job.weigh(loose.values()) <= job.budget.room * _LARGEST_HEAD:
        return head
    return [clip(m, job.budget.room // 10, job) if id(m) in loose else m for m in head]


@dataclass(frozen=True)
class _Weights:
    """Weighs tails. The latest requests stay wherever the cut falls, so they are paid for."""

    job: CompactionJob
    spared: set[int]
    allowance: int  # What the tail may take if the compaction is to meet its target.
    limit: int  # What it may take if the request is to fit at all.

    def of(self, groups: list[Round]) -> int:
        return self.job.weigh(m for m in flatten(groups) if id(m) not in self.spared)

    def suffix(self, groups: list[Round], tokens: int) -> list[Round]:
        """The most rounds from the end that stay within `tokens`."""
        for taken, group in enumerate(reversed(groups)):
            tokens -= self.of([group])
            if tokens < 0:
                return groups[len(groups) - taken :]
        return groups


def _choose_tail(body: list[Round], weights: _Weights, protect: int, after: str) -> list[Round]:
    core = weights.suffix(body, min(weights.job.budget.tail, weights.limit)) or body[-1:]
    protected = _last_messages(body, protect)
    if len(core) == len(body):  # A short chat that someone asked to compact.
        core = protected
    start = len(body) - max(len(core), len(protected))
    if start > 1 and {after, body[start][0]["role"]} == {"user", "assistant"}:
        start -= 1  # Neither role would suit a summary between those two.

    older, spare = body[start : len(body) - len(core)], weights.allowance - weights.of(core)
    if weights.of(older) > spare:
        older = weights.suffix(rounds(prune(flatten(older), flatten(core))), spare)
    return older + core


def _last_messages(groups: list[Round], count: int) -> list[Round]:
    """The fewest rounds from the end that hold `count` messages."""
    for taken, group in enumerate(reversed(groups), 1):
        count -= len(group)
        if count <= 0:
            return groups[-taken:]
    return groups
