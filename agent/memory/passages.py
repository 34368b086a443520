"""Search results as text: the best passages that fit, with neighbours side by side."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from agent.session.transcript import Passage
from agent.tokens import CountText


def quote(ranked: Sequence[Passage], tokens: int, count: CountText) -> str:
    """Format the best passages that fit in `tokens`, under a heading for each day.

    Passages are taken in rank order, and one that does not fit is passed over. If even the best
    does not fit, the result is its start alone.
    """
    tokens -= tokens // 100  # Lines do not count quite the same apart as together.
    chosen: list[Passage] = []
    days: set[str] = set()
    for passage in ranked:
        day = _format_day(passage)
        size = count(_format_passage(passage))
        if day not in days:
            size += count(day) + 1
        if size <= tokens:
            tokens -= size
            chosen.append(passage)
            days.add(day)
        elif not chosen:
            keep_chars = len(passage.text) * tokens // size * 3 // 4
            return _format_by_day([replace(passage, text=passage.text[:keep_chars] + "…")])
    return _format_by_day(chosen)


def _format_by_day(chosen: Sequence[Passage]) -> str:
    """List passages by day. The day with the best one comes first, and each day reads in order."""
    by_day: dict[str, list[Passage]] = {}
    for passage in chosen:
        by_day.setdefault(_format_day(passage), []).append(passage)
    lines = []
    for day, passages in by_day.items():
        lines.append(f"{day}\n")
        lines += map(_format_passage, sorted(passages, key=lambda passage: passage.id))
    return "".join(lines).rstrip()


def _format_day(passage: Passage) -> str:
    return datetime.fromtimestamp(passage.at, UTC).strftime("%Y-%m-%d")


def _format_passage(passage: Passage) -> str:
    """A passage after its message's id and speaker.

    Further lines are indented, so that no text can pass for another message.
    """
    place = f" (offset {passage.offset})" if passage.offset else ""
    text = passage.text.strip().replace("\n", "\n ")
    return f"#{passage.message_id} {passage.speaker}{place}: {text}\n"
