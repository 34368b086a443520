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

_MOST_IN_DETAIL = 100
_LONGEST_LINE = 140


@dataclass(frozen=True)
class Line:
    id: int
    speaker: str
    opening: str
    tokens: int
    fate: str  # kept, shortened or dropped


@dataclass(frozen=True)
class CompactionDetail:
    number: int
    compaction: Compaction
    requests_before: int
    lines: list[Line]  # Empty for the oldest of very many.
    summary: str

    def with_fate(self, fate: str) -> list[Line]:
        return [line for line in self.lines if line.fate == fate]


@dataclass(frozen=True)
class Report:
    title: str
    calls: list[usage.ModelCall]
    cuts: list[CompactionDetail]
    budget: Budget | None = None
    note: str = ""

    @property
    def requests(self) -> list[usage.ModelCall]:
        return [call for call in self.calls if call[1].purpose == "reply"]


async def read_report(database: Database, session: Session) -> Report:
    report = Report(
        redact(session.title or "A session"), await usage.history(database, session), []
    )
    times = [at for at, _ in report.requests]
    every = await compactions.history(database, session.lineage_id)
    for number, compaction in enumerate(every, 1):
        recent = number > len(every) - _MOST_IN_DETAIL
        before, after = await compactions.views(database, compaction) if recent else ([], [])
        summary = "\n\n".join(text_of(m) for m in after if m.get("origin") == "summary")
        place = bisect_right(times, compaction.at)
        report.cuts.append(
            CompactionDetail(number, compaction, place, _lines(before, after), redact(summary))
        )
    return report


def _lines(before: list[Message], after: list[Message]) -> list[Line]:
    left = {message["id"]: full_text(message) for message in after}

    def line(message: Message) -> Line:
        text = full_text(message)
        fate = {text: "kept", None: "dropped"}.get(left.get(message["id"]), "shortened")
        words = " ".join(redact(text).split())
        opening = words[:_LONGEST_LINE] + ("…" if len(words) > _LONGEST_LINE else "")
        speaker = "summary" if message.get("origin") == "summary" else message["role"]
        return Line(message["id"], speaker, opening, count_message(message), fate)

    return [line(message) for message in before if message["role"] != "system"]
