"""Phase 2: decide what stays (head and tail) and what is summarised (the middle)."""

from dataclasses import dataclass
from itertools import takewhile

from agent.compaction.budget import CompactionPolicy
from agent.compaction.fit import clip
from agent.compaction.job import CompactionJob
from agent.compaction.prune import prune
from agent.messages import Message, Round, SummaryData, flatten, latest_requests, rounds, text_of

_UNPRUNED_HEAD_MESSAGES = 3
_MAX_HEAD_SHARE = 0.75  # Of the room below the trigger. Beyond it no compaction could help.


@dataclass(frozen=True)
class Plan:
    """A history split for compaction: `head` and `tail` stay, and `middle` is summarised."""

    head: list[Message]
    middle: list[Message]
    tail: list[Message]  # It opens with any requests that were lifted out of the middle.
    old_summary: list[Message]  # The last compaction's summary, and its bridge if it has one.

    @property
    def previous(self) -> SummaryData:
        """What the last compaction handed on. Another engine's summary hands on only its text."""
        for message in self.old_summary:
            if "summary" in message:
                return message["summary"]
        return SummaryData(body="\n\n".join(map(text_of, self.old_summary)))


def split(
    messages: list[Message],
    job: CompactionJob,
    policy: CompactionPolicy,
    summary_tokens: int,
    head_messages: int,
) -> Plan:
    """Split a valid history into head, middle and tail, leaving `summary_tokens` for the summary.

    1. The head is the first `head_messages` messages, clipped if they are very large.
    2. The latest user requests are kept word for word wherever they lie.
    3. The tail is chosen from the end, in the room that the head, summary and requests leave.
    4. The rest is the middle. Kept requests that lie in it are also put at the start of the tail.

    Every cut falls between rounds, so no tool call is parted from its results. An empty middle
    means that there is nothing to summarise.
    """
    head, body = _take_head(messages, head_messages)
    old_summary = [message for message in messages if message.get("origin") == "summary"]
    requests = latest_requests(messages, policy.min_tail_user_messages)
    kept_requests = set(map(id, requests))  # By identity, as two messages may be equal.
    head = _trim_head(head, flatten(body), kept_requests, job)

    reserved = job.total(head) + summary_tokens
    reserved += job.size_of_all(group[0] for group in body if id(group[0]) in kept_requests)
    room = _TailRoom(
        job, kept_requests, target=job.budget.target - reserved, limit=job.budget.limit - reserved
    )
    role_before = head[-1]["role"] if head else ""
    tail = _choose_tail(body, room, policy.protect_last_n, role_before)

    middle = flatten(body[: len(body) - len(tail)])
    lifted = [message for message in middle if id(message) in kept_requests]
    if len(lifted) == len(middle):
        middle = []
    return Plan(head, middle, lifted + flatten(tail), old_summary)


def _take_head(messages: list[Message], count: int) -> tuple[list[Message], list[Round]]:
    """Return the head, and the rounds after it without the last summary.

    The head is the fewest whole rounds that hold `count` messages, and ends before any summary.
    """
    head: list[Message] = []
    groups = rounds(messages)
    for group in takewhile(lambda g: g[0].get("origin") != "summary", groups):
        if len(head) >= count:
            break
        head += group
    body = rounds(messages[len(head) :])
    return head, [group for group in body if group[0].get("origin") != "summary"]


def _trim_head(
    head: list[Message], later: list[Message], kept_requests: set[int], job: CompactionJob
) -> list[Message]:
    """Shrink a head that would crowd out the rest of the conversation.

    What follows its first few messages is pruned. If it still takes most of the room, each message
    is clipped to a tenth of the room, except the system prompt and the kept requests.
    """
    if not later:
        return head
    head = head[:_UNPRUNED_HEAD_MESSAGES] + prune(head[_UNPRUNED_HEAD_MESSAGES:], later)
    clippable = {id(m): m for m in head if m["role"] != "system" and id(m) not in kept_requests}
    if job.size_of_all(clippable.values()) <= job.budget.room * _MAX_HEAD_SHARE:
        return head
    return [clip(m, job.budget.room // 10, job) if id(m) in clippable else m for m in head]


@dataclass(frozen=True)
class _TailRoom:
    """The tokens that are left for the tail, and a way to measure rounds against them.

    The kept requests count as nothing here. They stay wherever the cut falls, so their size has
    already been taken off `target` and `limit`.
    """

    job: CompactionJob
    kept_requests: set[int]
    target: int  # What the tail may take if the compaction is to meet its target.
    limit: int  # What it may take if the request is to fit at all.

    def size(self, groups: list[Round]) -> int:
        return self.job.size_of_all(m for m in flatten(groups) if id(m) not in self.kept_requests)

    def last_rounds_within(self, groups: list[Round], tokens: int) -> list[Round]:
        """The most rounds from the end that stay within `tokens`."""
        for taken, group in enumerate(reversed(groups)):
            tokens -= self.size([group])
            if tokens < 0:
                return groups[len(groups) - taken :]
        return groups


def _choose_tail(body: list[Round], room: _TailRoom, protect: int, role_before: str) -> list[Round]:
    """Choose the latest rounds, which are kept instead of summarised.

    The core is what fits the tail's budget, and at least one round. Older rounds are added to reach
    `protect` messages; if they would miss the target, they are pruned, and then the oldest are
    dropped. `role_before` is that of the message which the summary will follow.
    """
    core = room.last_rounds_within(body, min(room.job.budget.tail, room.limit)) or body[-1:]
    protected = _last_rounds_holding(body, protect)
    if len(core) == len(body):  # A short chat that someone asked to compact.
        core = protected
    start = len(body) - max(len(core), len(protected))
    if start > 1 and {role_before, body[start][0]["role"]} == {"user", "assistant"}:
        start -= 1  # Neither role would suit a summary between those two.

    older = body[start : len(body) - len(core)]
    room_for_older = room.target - room.size(core)
    if room.size(older) > room_for_older:
        pruned = rounds(prune(flatten(older), flatten(core)))
        older = room.last_rounds_within(pruned, room_for_older)
    return older + core


def _last_rounds_holding(groups: list[Round], count: int) -> list[Round]:
    """The fewest rounds from the end that hold `count` messages."""
    for taken, group in enumerate(reversed(groups), 1):
        count -= len(group)
        if count <= 0:
            return groups[-taken:]
    return groups
