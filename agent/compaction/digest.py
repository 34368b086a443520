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

_MAX_REQUEST_CHARS = 240
_MAX_OTHER_CHARS = 120


def build_digest(plan: Plan, job: CompactionJob) -> SummaryData:
    """Stand in for a summary of the middle with one short line for each message.

    The last summary's body is kept as it is. The new lines follow those of an earlier digest, and
    the newest that fit the summary ceiling stay. `gap` records the ids that no model has
    summarised, so that the next working summary can read those originals.
    """
    previous = plan.previous
    lines = [*previous.get("digest", []), *map(_format_line, plan.middle)]
    room = job.budget.summary_ceiling
    kept: list[str] = []
    for line in reversed(lines):
        room -= job.tokens_of(line) + 1
        if room < 0:
            break
        kept.append(line)

    data: SummaryData = {"body": previous["body"], "digest": kept[::-1]}
    ids = [*previous.get("gap", []), *(m["id"] for m in plan.middle if "id" in m)]
    if ids:
        data["gap"] = [min(ids), max(ids)]
    return data


def _format_line(message: Message) -> str:
    max_chars = _MAX_REQUEST_CHARS if is_request(message) else _MAX_OTHER_CHARS
    text = " ".join(redact(full_text(message)).split())
    if len(text) > max_chars:
        text = f"{text[:max_chars]}…"
    number = f"#{message['id']} " if "id" in message else ""
    return f"- {number}{message['role']}: {text}"
