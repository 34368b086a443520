"""A stand-in for the summary, built by code when no model answers and the request cannot fit."""

from agent.compaction.boundaries import Plan
from agent.compaction.job import CompactionJob
from agent.messages import Message, SummaryData, full_text, is_request
from agent.redaction import redact

NOTICE = (
    "The conversation no longer fitted and could not be summarised ({}). Until a summary works "
    "again, the model sees older messages as short extracts. All of them are still stored and "
    "can be searched."
)

_REQUEST_LENGTH = 240
_OTHER_LENGTH = 120


def digest(plan: Plan, job: CompactionJob) -> SummaryData:
    """Keep the last summary, add the newest lines that fit, and note what is still owed."""
    previous, span = plan.previous, plan.middle
    lines = [*previous.get("digest", []), *map(_line, span)]
    room = job.budget.summary_ceiling
    kept: list[str] = []
    for line in reversed(lines):
        room -= job.tokens_of(line) + 1
        if room < 0:
            break
        kept.append(line)

    data: SummaryData = {"body": previous["body"], "digest": kept[::-1]}
    if ids := [*previous.get("gap", []), *(message["id"] for message in span if "id" in message)]:
        data["gap"] = [min(ids), max(ids)]
    return data


def _line(message: Message) -> str:
    length = _REQUEST_LENGTH if is_request(message) else _OTHER_LENGTH
    text = " ".join(redact(full_text(message)).split())
    number = f"#{message['id']} " if "id" in message else ""
    return f"- {number}{message['role']}: {text[:length]}{'…' if len(text) > length else ''}"
