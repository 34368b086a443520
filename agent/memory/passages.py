"""Search results as text: the best passages that fit, with neighbours side by side."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from agent.session.transcript import Passage
from agent.tokens import CountText


def quote(ranked: Sequence[Passage], tokens: int, count: CountText) -> str:
    tokens -= tokens // 100  # Lines do not count quite the same apart as together.
    chosen: list[Passage] = []
    days: set[str] = set()
    for passage in ranked:
        cost = count(_line(passage)) + (0 if _day(passage) in days else count(_day(passage)) + 1)
        if cost <= tokens:
            tokens -= cost
            chosen.append(passage)
            days.add(_day(passage))
        elif not chosen:
            keep = len(passage.text) * tokens // cost * 3 // 4
            return _grouped([replace(passage, text=passage.text[:keep] + "…")])
    return _grouped(chosen)


def _grouped(chosen: Sequence[Passage]) -> str:
    """The day with the best passage comes first, and each day reads in order."""
    by_day: dict[str, list[Passage]] = {}
    for passage in chosen:
        by_day.setdefault(_day(passage), []).append(passage)
    return "".join(
        f"{day}\n" + "".join(_line(p) for p in sorted(passages, key=lambda p: p.id))
        for day, passages in by_day.items()
    ).rstrip()


def _day(passage: Passage) -> str:
    return datetime.fromtimestamp(passage.at, UTC).strftime("%Y-%m-%d")


def _line(passage: Passage) -> str:
    """Further lines are indented, so that no text can pass for another message."""
    place = f" (offset {passage.offset})" if passage.offset else ""
    text = passage.text.strip().replace("\n", "\n ")
    return f"#{passage.message_id} {passage.speaker}{place}: {text}\n"
