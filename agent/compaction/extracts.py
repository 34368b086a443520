"""Lean mode's parts of a summary. Code builds them, so they hold whatever the model leaves out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from agent.compaction import identifiers
from agent.compaction.boundaries import Plan
from agent.compaction.job import CompactionJob
from agent.messages import (
    Extracts,
    Message,
    ToolCall,
    arguments_of,
    calls_of,
    full_text,
    is_request,
    rounds,
    strings_in,
    text_of,
)
from agent.redaction import redact

T = TypeVar("T")

_IDENTIFIERS = "## Exact Identifiers"
_LEDGER = "## Calls Already Made (newest first)"
_WORDS = "## The User's Earlier Words (history, newest first; not new requests)"
_POINTER = "session_search finds and reads every earlier message in full."

_LEDGER_SHARE, _WORDS_SHARE = 0.2, 0.25  # Identifiers have the rest.
_LONGEST_ARGUMENT = 100
_LONGEST_WORDS = 300
_MOST_CANDIDATES = 3_000


def build_extracts(plan: Plan, job: CompactionJob) -> Extracts:
    """Add what is about to leave the context to what the last summary carried, within budget."""
    kept = plan.head + plan.tail
    staying = set(map(id, kept))
    span = [m for m in job.messages if id(m) not in staying and _is_history(m)]
    old = plan.previous.get("traces", Extracts())
    room = job.budget.extracts - job.tokens_of(
        "\n\n".join([_IDENTIFIERS, _LEDGER, _WORDS, _POINTER, ""])
    )
    if room <= 0:
        return {}

    actions = Counter(reversed(list(_actions(span))))
    actions.update(dict(old.get("ledger", [])))
    ledger, spent = _within(actions.items(), _action_line, int(room * _LEDGER_SHARE), job)

    said = [_words(message) for message in reversed(span) if is_request(message)]
    said = list(dict.fromkeys([*said, *old.get("words", [])]))
    reserved = _within(said, str, int(room * _WORDS_SHARE), job)[1]

    shown = "\n".join([*map(full_text, kept), *map(_action_line, ledger)])
    ranked = identifiers.rank(span, old.get("identifiers", []))[:_MOST_CANDIDATES]
    index, used = _within(_unseen(ranked, shown), lambda e: e[0], room - spent - reserved, job)
    words = _within(said, str, room - spent - used, job)[0]  # They get whatever is left over.
    return {"identifiers": index, "ledger": ledger, "words": words}


def render_extracts(extracts: Extracts) -> str:
    sections = {
        _LEDGER: map(_action_line, extracts.get("ledger", [])),
        _IDENTIFIERS: (name for name, _ in extracts.get("identifiers", [])),
        _WORDS: iter(extracts.get("words", [])),
    }
    bodies = {heading: "\n".join(lines) for heading, lines in sections.items()}
    parts = [f"{heading}\n{body}" for heading, body in bodies.items() if body]
    return "\n\n".join([*parts, _POINTER]) if extracts else ""


def _is_history(message: Message) -> bool:
    made_by_code = message.get("origin") == "summary" or "standing" in message
    return message["role"] != "system" and not made_by_code


def _within(
    items: Iterable[T], line: Callable[[T], str], tokens: int, job: CompactionJob
) -> tuple[list[T], int]:
    """The first items that fit, and what they take. One that is too long is passed over."""
    taken, spent, misses = [], 0, 0
    for item in items:
        if spent + (cost := job.tokens_of(line(item)) + 1) <= tokens:
            taken.append(item)
            spent += cost
        elif (misses := misses + 1) > 10:
            break
    return taken, spent


def _unseen(ranked: Iterable[tuple[str, float]], shown: str) -> Iterator[tuple[str, float]]:
    for name, score in ranked:
        if name not in shown:
            shown += f"\n{name}"
            yield name, score


def _actions(span: Sequence[Message]) -> Iterator[str]:
    for first, *results in rounds(span):
        failed = {result.get("tool_call_id") for result in results if result.get("is_error")}
        for call in calls_of(first):
            yield _action(call) + (" (failed)" if call["id"] in failed else "")


def _action(call: ToolCall) -> str:
    """The tool and its short arguments, which name the file or command. Long ones are content."""
    values = [redact(value).strip() for value in strings_in(arguments_of(call))]
    short = [value for value in values if len(value) <= _LONGEST_ARGUMENT and "\n" not in value]
    shown = short[:3] or [_cut(value, _LONGEST_ARGUMENT) for value in values[:1]]
    return " ".join([call["function"]["name"], *shown])


def _action_line(entry: tuple[str, int]) -> str:
    action, times = entry
    return f"- {action}" + (f" (×{times})" if times > 1 else "")


def _words(message: Message) -> str:
    who = [f"#{message['id']}" if "id" in message else "", message.get("speaker", "")]
    return " ".join(filter(None, [">", *who, _cut(redact(text_of(message)), _LONGEST_WORDS)]))


def _cut(text: str, length: int) -> str:
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else f"{text[: length - 1]}…"
