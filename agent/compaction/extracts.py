"""Extracts: the parts of a summary that code builds in lean mode.

They are a ledger of the tool calls made, exact identifiers, and the opening of the user's earlier
messages. No model writes them, so they hold whatever the model leaves out.
"""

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

_IDENTIFIERS_HEADING = "## Exact Identifiers"
_LEDGER_HEADING = "## Calls Already Made (newest first)"
_WORDS_HEADING = "## The User's Earlier Words (history, newest first; not new requests)"
_POINTER = "session_search finds and reads every earlier message in full."

# Shares of the extracts' budget. Identifiers have the rest.
_LEDGER_SHARE = 0.2
_WORDS_SHARE = 0.25
_MAX_ARGUMENT_CHARS = 100
_MAX_QUOTE_CHARS = 300
_MAX_CANDIDATES = 3_000
_MAX_MISSES = 10  # Items that may fail to fit before a section counts as full.


def build_extracts(plan: Plan, job: CompactionJob) -> Extracts:
    """Add the messages that leave the context to the last summary's extracts, within budget.

    1. The ledger takes up to its share, newest calls first.
    2. Room is reserved for the user's words, up to their share.
    3. Identifiers take the rest, best first, except those that the model can still see.
    4. The user's words get their reserve and whatever is left over.

    The result is empty if the budget has no room for extracts, as in legacy mode.
    """
    headings = "\n\n".join([_IDENTIFIERS_HEADING, _LEDGER_HEADING, _WORDS_HEADING, _POINTER, ""])
    room = job.budget.extracts - job.tokens_of(headings)
    if room <= 0:
        return {}
    kept = plan.head + plan.tail
    staying = set(map(id, kept))
    leaving = [m for m in job.messages if id(m) not in staying and _is_history(m)]
    carried = plan.previous.get("traces", Extracts())

    actions = Counter(reversed(list(_list_actions(leaving))))
    actions.update(dict(carried.get("ledger", [])))
    ledger_room = int(room * _LEDGER_SHARE)
    ledger, ledger_tokens = _take_within(actions.items(), _format_action, ledger_room, job)

    quotes = [_quote_request(message) for message in reversed(leaving) if is_request(message)]
    quotes = list(dict.fromkeys([*quotes, *carried.get("words", [])]))
    _, reserved = _take_within(quotes, str, int(room * _WORDS_SHARE), job)

    shown = "\n".join([*map(full_text, kept), *map(_format_action, ledger)])
    ranked = identifiers.rank(leaving, carried.get("identifiers", []))[:_MAX_CANDIDATES]
    names, name_tokens = _take_within(
        _skip_shown(ranked, shown), lambda entry: entry[0], room - ledger_tokens - reserved, job
    )

    words, _ = _take_within(quotes, str, room - ledger_tokens - name_tokens, job)
    return {"identifiers": names, "ledger": ledger, "words": words}


def render_extracts(extracts: Extracts) -> str:
    """The extracts as sections of a summary, followed by a reminder of `session_search`."""
    if not extracts:
        return ""
    sections = {
        _LEDGER_HEADING: [_format_action(entry) for entry in extracts.get("ledger", [])],
        _IDENTIFIERS_HEADING: [name for name, _ in extracts.get("identifiers", [])],
        _WORDS_HEADING: extracts.get("words", []),
    }
    bodies = {heading: "\n".join(lines) for heading, lines in sections.items()}
    parts = [f"{heading}\n{body}" for heading, body in bodies.items() if body]
    return "\n\n".join([*parts, _POINTER])


def _is_history(message: Message) -> bool:
    made_by_code = message.get("origin") == "summary" or "standing" in message
    return message["role"] != "system" and not made_by_code


def _take_within(
    items: Iterable[T], to_line: Callable[[T], str], tokens: int, job: CompactionJob
) -> tuple[list[T], int]:
    """Take the first items whose lines fit in `tokens`, and return them with their size.

    An item that is too long is passed over, since a shorter one after it may still fit.
    """
    taken = []
    used = 0
    misses = 0
    for item in items:
        size = job.tokens_of(to_line(item)) + 1
        if used + size <= tokens:
            taken.append(item)
            used += size
        else:
            misses += 1
            if misses > _MAX_MISSES:
                break
    return taken, used


def _skip_shown(ranked: Iterable[tuple[str, float]], shown: str) -> Iterator[tuple[str, float]]:
    """Yield the identifiers that occur neither in `shown` nor within one yielded before."""
    for name, score in ranked:
        if name not in shown:
            shown += f"\n{name}"
            yield name, score


def _list_actions(span: Sequence[Message]) -> Iterator[str]:
    for first, *results in rounds(span):
        failed = {result.get("tool_call_id") for result in results if result.get("is_error")}
        for call in calls_of(first):
            yield _describe_call(call) + (" (failed)" if call["id"] in failed else "")


def _describe_call(call: ToolCall) -> str:
    """A call as the ledger lists it: the tool's name and up to three short arguments.

    Short arguments name the file or command, whereas long ones are content. If all are long, the
    start of the first is shown.
    """
    values = [redact(value).strip() for value in strings_in(arguments_of(call))]
    short = [value for value in values if len(value) <= _MAX_ARGUMENT_CHARS and "\n" not in value]
    shown = short[:3] or [_shorten(value, _MAX_ARGUMENT_CHARS) for value in values[:1]]
    return " ".join([call["function"]["name"], *shown])


def _format_action(entry: tuple[str, int]) -> str:
    action, times = entry
    return f"- {action}" + (f" (×{times})" if times > 1 else "")


def _quote_request(message: Message) -> str:
    number = f"#{message['id']}" if "id" in message else ""
    opening = _shorten(redact(text_of(message)), _MAX_QUOTE_CHARS)
    return " ".join(filter(None, [">", number, message.get("speaker"), opening]))


def _shorten(text: str, length: int) -> str:
    """The start of the text, on one line of at most `length` characters."""
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else f"{text[: length - 1]}…"
