"""The last resort that makes any history fit: show large messages by their start and end."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import dropwhile

from agent.compaction.job import CompactionJob
from agent.compaction.prune import shorten_arguments, shortened_copy
from agent.history.images import without_images
from agent.messages import Message, Round, flatten, latest_requests, rounds, text_of, without

_SMALLEST_CLIP = 60
_FILL = 0.8  # Counts are estimates, so clipping stops short of the limit.


def excerpt(text: str, keep: int, message_id: int | None) -> str:
    """About `keep` characters from the two ends, and where to find the rest."""
    if len(text) <= keep:
        return text
    where = "" if message_id is None else f": session_search reads all of message {message_id}"
    start = keep * 2 // 3
    return f"{text[:start]}\n[… too long to show{where} …]\n{text[len(text) - keep + start :]}"


def clip(message: Message, tokens: int, job: CompactionJob) -> Message:
    """The message within `tokens`, or as small as it can be made."""
    if "recalled" in message and job.size(message) > tokens:
        message = without(message, "recalled")
    if job.size(message) > tokens and ("attached" in message or "images" in message):
        [blind] = without_images([message])
        whole = f"{text_of(blind)}\n{blind['attached']}"
        message = shortened_copy(without(blind, "attached"), whole)
    clipped, keep = message, 4 * tokens
    while (size := job.size(clipped)) > tokens and keep:
        keep = int(keep * (1 if clipped is message else min(tokens / size, 0.9)))
        text = excerpt(text_of(message), keep, message.get("id"))
        clipped = {**shortened_copy(shorten_arguments(message, keep), text), "clipped": True}
    return min(message, clipped, key=job.size)


def clip_oversized(messages: Sequence[Message], job: CompactionJob) -> list[Message]:
    """Clip each message that could not fit even if it were the only one."""
    largest = job.budget.limit - job.total(_system(messages))
    shown = max(min(job.budget.tail, largest // 2), _SMALLEST_CLIP)
    return [
        clip(m, shown, job) if m["role"] != "system" and job.size(m) > largest else m
        for m in messages
    ]


def fit(messages: Sequence[Message], job: CompactionJob, keep_requests: int = 1) -> list[Message]:
    """Bring a valid list within the limit, sparing as many of the latest requests as can fit."""
    if job.total(messages) <= job.budget.limit:
        return list(messages)
    messages = clip_oversized(messages, job)
    for count in range(keep_requests, 0, -1):
        spared = _system(messages) + latest_requests(messages, count)
        if (room := job.budget.limit - job.total(spared)) >= 0:
            break
    whole = set(map(id, spared))
    others = [group for group in rounds(messages) if id(group[0]) not in whole]
    least = {id(m): job.size(clip(m, _SMALLEST_CLIP, job)) for m in flatten(others)}
    kept = flatten(_what_fits(others, least, room))
    level = _level(kept, room, job)
    shown = {id(m): m for m in spared} | {id(m): clip(m, level, job) for m in kept}
    if job.weigh(shown[id(m)] for m in kept) > room:
        shown |= {id(m): clip(m, _SMALLEST_CLIP, job) for m in kept}
    return _opened_by_user([shown[id(m)] for m in messages if id(m) in shown])


def _system(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages[:1] if message["role"] == "system"]


def _what_fits(groups: list[Round], least: dict[int, int], room: int) -> list[Round]:
    """Choose whole rounds, at their smallest: the newest, then the summary, then by recency."""
    kept = []
    for group in groups[-1:] + sorted(groups[-2::-1], key=lambda g: "summary" not in g[0]):
        room -= sum(least[id(message)] for message in group)
        if room < 0:
            break
        kept.append(group)
    return kept


def _level(messages: list[Message], room: int, job: CompactionJob) -> int:
    """The size to which the largest messages have to come down."""
    sizes = [job.size(message) for message in messages]
    if sum(sizes) <= room:
        return room
    highest = bisect_right(range(room), room * _FILL, key=lambda n: sum(min(s, n) for s in sizes))
    return max(highest - 1, _SMALLEST_CLIP)


def _opened_by_user(messages: list[Message]) -> list[Message]:
    system = _system(messages)
    return system + list(dropwhile(lambda m: m["role"] != "user", messages[len(system) :]))


def clipping_notices(before: Sequence[Message], after: Sequence[Message]) -> tuple[str, ...]:
    """Tell the user if messages are now shown only in part."""
    old = {text_of(message) for message in before if message.get("clipped")}
    clipped = [
        message
        for message in after
        if message.get("clipped") and text_of(message) not in old and "summary" not in message
    ]
    if not clipped:
        return ()
    names = ", ".join(f"#{message['id']}" for message in clipped[:5] if "id" in message)
    what = "A message is" if len(clipped) == 1 else f"{len(clipped)} messages are"
    return (
        f"{what} too long for the model's window{names and f' ({names})'}, so it sees only the "
        "start and the end. The whole text is stored, and it can search and read it in parts.",
    )
