"""The last resort that makes any history fit: show large messages by their start and end."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import dropwhile

from agent.compaction.job import CompactionJob
from agent.compaction.prune import shorten_arguments, shortened_copy
from agent.history.images import without_images
from agent.messages import Message, Round, flatten, latest_requests, rounds, text_of, without

_MIN_CLIP_TOKENS = 60
_MAX_ROOM_SHARE = 0.8  # Counts are estimates, so clipping stops short of the limit.


def excerpt(text: str, keep: int, message_id: int | None) -> str:
    """Keep `keep` characters from the two ends, with a note between them on where the rest is."""
    if len(text) <= keep:
        return text
    where = "" if message_id is None else f": session_search reads all of message {message_id}"
    start = keep * 2 // 3
    return f"{text[:start]}\n[… too long to show{where} …]\n{text[len(text) - keep + start :]}"


def clip(message: Message, tokens: int, job: CompactionJob) -> Message:
    """Shrink a message to `tokens`, or as far as it can be shrunk.

    Each step is taken only while the message is too large:

    1. Recalled quotations are dropped.
    2. Images are replaced by a note, and attachments become part of the text.
    3. The text is cut to its start and end, and call arguments are shortened, ever further.

    The last step is undone if it only made the message larger, as its note can for a tiny one.
    """
    if "recalled" in message and job.size(message) > tokens:
        message = without(message, "recalled")
    if job.size(message) > tokens and ("attached" in message or "images" in message):
        [text_only] = without_images([message])
        whole = f"{text_of(text_only)}\n{text_only['attached']}"
        message = shortened_copy(without(text_only, "attached"), whole)

    clipped = message
    keep_chars = 4 * tokens  # A first guess, which suits English.
    while job.size(clipped) > tokens and keep_chars:
        if clipped is not message:  # Scale the guess by how far it missed, and by a tenth at least.
            keep_chars = int(keep_chars * min(tokens / job.size(clipped), 0.9))
        text = excerpt(text_of(message), keep_chars, message.get("id"))
        clipped = {**shortened_copy(shorten_arguments(message, keep_chars), text), "clipped": True}
    return min(message, clipped, key=job.size)


def clip_oversized(messages: Sequence[Message], job: CompactionJob) -> list[Message]:
    """Clip each message that could not fit even if it were the only one."""
    room = job.budget.limit - job.total(_system_prompt(messages))
    clip_size = max(min(job.budget.tail, room // 2), _MIN_CLIP_TOKENS)
    return [
        clip(m, clip_size, job) if m["role"] != "system" and job.size(m) > room else m
        for m in messages
    ]


def fit(messages: Sequence[Message], job: CompactionJob, keep_requests: int = 1) -> list[Message]:
    """Bring a valid history within the budget's limit, with no model call.

    1. Messages that could never fit are clipped.
    2. The system prompt stays whole, and so do as many of the last `keep_requests` requests as fit.
    3. Of the other rounds, those that would not fit even when clipped to the minimum are dropped.
    4. The largest of the remaining messages are clipped to one common size.

    The result is valid and in the same order. A history that fits already is returned unchanged.
    """
    if job.total(messages) <= job.budget.limit:
        return list(messages)
    messages = clip_oversized(messages, job)
    for count in range(keep_requests, 0, -1):
        kept_whole = _system_prompt(messages) + latest_requests(messages, count)
        room = job.budget.limit - job.total(kept_whole)
        if room >= 0:
            break

    # What to show for each message that stays, by the identity of that message.
    shown = {id(m): m for m in kept_whole}
    others = [group for group in rounds(messages) if id(group[0]) not in shown]
    clippable = flatten(_choose_rounds(others, room, job))
    clip_size = _find_clip_size(clippable, room, job)
    shown |= {id(m): clip(m, clip_size, job) for m in clippable}
    if job.size_of_all(shown[id(m)] for m in clippable) > room:
        shown |= {id(m): clip(m, _MIN_CLIP_TOKENS, job) for m in clippable}
    return _drop_until_user([shown[id(m)] for m in messages if id(m) in shown])


def _system_prompt(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages[:1] if message["role"] == "system"]


def _choose_rounds(groups: list[Round], room: int, job: CompactionJob) -> list[Round]:
    """Choose the rounds that fit in `room` when every message is clipped to the minimum.

    The newest round is taken first, then the summary, then the rest from new to old.
    """
    newest_first = groups[::-1]
    older = sorted(newest_first[1:], key=lambda group: "summary" not in group[0])
    chosen = []
    for group in newest_first[:1] + older:
        room -= job.size_of_all(clip(message, _MIN_CLIP_TOKENS, job) for message in group)
        if room < 0:
            break
        chosen.append(group)
    return chosen


def _find_clip_size(messages: list[Message], room: int, job: CompactionJob) -> int:
    """Find, by bisection, the largest size for one message at which all of them fit in `room`."""
    sizes = [job.size(message) for message in messages]
    if sum(sizes) <= room:
        return room

    def total_when_clipped(clip_size: int) -> int:
        return sum(min(size, clip_size) for size in sizes)

    too_large = bisect_right(range(room), room * _MAX_ROOM_SHARE, key=total_when_clipped)
    return max(too_large - 1, _MIN_CLIP_TOKENS)


def _drop_until_user(messages: list[Message]) -> list[Message]:
    """Drop what lies between the system prompt and the first user message, which has to open."""
    system = _system_prompt(messages)
    return system + list(dropwhile(lambda m: m["role"] != "user", messages[len(system) :]))


def clipping_notices(before: Sequence[Message], after: Sequence[Message]) -> tuple[str, ...]:
    """A notice for the user if `after` has clipped messages that `before` did not have."""
    old = {text_of(message) for message in before if message.get("clipped")}
    clipped = [
        message
        for message in after
        if message.get("clipped") and text_of(message) not in old and "summary" not in message
    ]
    if not clipped:
        return ()
    names = ", ".join(f"#{message['id']}" for message in clipped[:5] if "id" in message)
    which = f" ({names})" if names else ""
    what = "A message is" if len(clipped) == 1 else f"{len(clipped)} messages are"
    return (
        f"{what} too long for the model's window{which}, so it sees only the "
        "start and the end. The whole text is stored, and it can search and read it in parts.",
    )
