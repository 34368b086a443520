"""What happened to one session: its model calls, and what each compaction kept and dropped."""

from bisect import bisect_right
from dataclasses import dataclass

from agent.compaction.budget import Budget
from agent.messages import Message, full_text, text_of
from agent.redaction import redact
from agent.tokens import count_message
from gateway.store import compactions, usage
from gateway.store.compactions import Compaction
from gateway.store.db.database import Database
from gateway.store.sessions import Session

_MAX_DETAILED_COMPACTIONS = 100
_MAX_OPENING_CHARS = 140


@dataclass(frozen=True)
class Line:
    """One message from before a compaction, and what became of it."""

    id: int
    speaker: str
    opening: str
    tokens: int
    fate: str  # kept, shortened or dropped


@dataclass(frozen=True)
class CompactionDetail:
    """One compaction as the page shows it: its place among the requests, its lines and summary."""

    number: int
    compaction: Compaction
    requests_before: int
    lines: list[Line]  # Empty for the oldest of very many.
    summary: str

    def with_fate(self, fate: str) -> list[Line]:
        return [line for line in self.lines if line.fate == fate]


@dataclass(frozen=True)
class Report:
    """All that the page shows of a session: its model calls and its compactions."""

    title: str
    calls: list[usage.ModelCall]
    compactions: list[CompactionDetail]
    budget: Budget | None = None
    note: str = ""

    @property
    def requests(self) -> list[usage.ModelCall]:
        """The calls that asked for a reply, as against a summary or facts."""
        return [call for call in self.calls if call.spend.purpose == "reply"]


async def read_report(database: Database, session: Session) -> Report:
    """Read a session's report. Only the latest compactions are listed message by message."""
    calls = await usage.history(database, session)
    report = Report(redact(session.title or "A session"), calls, compactions=[])
    request_times = [call.at for call in report.requests]
    history = await compactions.history(database, session.lineage_id)
    for number, compaction in enumerate(history, 1):
        before: list[Message] = []
        after: list[Message] = []
        if number > len(history) - _MAX_DETAILED_COMPACTIONS:
            before, after = await compactions.views(database, compaction)
        summary = "\n\n".join(text_of(m) for m in after if m.get("origin") == "summary")
        requests_before = bisect_right(request_times, compaction.at)
        lines = _compare_views(before, after)
        report.compactions.append(
            CompactionDetail(number, compaction, requests_before, lines, redact(summary))
        )
    return report


def _compare_views(before: list[Message], after: list[Message]) -> list[Line]:
    texts_after = {message["id"]: full_text(message) for message in after}
    return [_to_line(m, texts_after.get(m["id"])) for m in before if m["role"] != "system"]


def _to_line(message: Message, text_after: str | None) -> Line:
    text = full_text(message)
    if text_after is None:
        fate = "dropped"
    elif text_after == text:
        fate = "kept"
    else:
        fate = "shortened"
    opening = " ".join(redact(text).split())
    if len(opening) > _MAX_OPENING_CHARS:
        opening = f"{opening[:_MAX_OPENING_CHARS]}…"
    speaker = "summary" if message.get("origin") == "summary" else message["role"]
    return Line(message["id"], speaker, opening, count_message(message), fate)
