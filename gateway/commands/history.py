"""Commands about what was said earlier."""

from collections.abc import Callable
from datetime import UTC, datetime

from agent.memory.passages import quote
from agent.session.transcript import SearchQuery
from agent.tokens import estimate_tokens_rough
from agent.tools.session_search import PARTIAL
from gateway.commands.invocation import Invocation
from gateway.models.describe import pluralise
from gateway.store.lineages import Lineage, lineages

_SEARCH_TOKENS = 450  # About one Discord message.
_SEARCH_PASSAGES = 8
_MOST_LISTED = 20


async def search(invocation: Invocation) -> str:
    if not invocation.argument:
        return "Say what to look for, as in: /search where did we stay in Lisbon?"
    found = await invocation.conversation.transcript.search(SearchQuery(invocation.argument))
    text = quote(found.passages[:_SEARCH_PASSAGES], _SEARCH_TOKENS, estimate_tokens_rough)
    return (text or "Nothing found. Try other words.") + (PARTIAL if found.partial else "")


async def sessions(invocation: Invocation) -> str:
    lines = _lines(invocation, await _lineages(invocation))
    hidden = len(lines) - _MOST_LISTED
    older = [f"… and {hidden} before these."] if hidden > 0 else []
    return "\n".join(
        [*older, *lines[-_MOST_LISTED:], "/resume <number or title> goes back to one."]
    )


async def resume(invocation: Invocation) -> str:
    every = await _lineages(invocation)
    chosen = _matching(invocation.argument, every)
    if len(chosen) > 1:
        lines = [
            line for t, line in zip(every, _lines(invocation, every), strict=True) if t in chosen
        ]
        return "\n".join(
            ["Several sessions match. Give the number of one.", *lines[-_MOST_LISTED:]]
        )
    if not chosen:
        problem = (
            "No session of this chat matches that." if invocation.argument else "Say which session."
        )
        return f"{problem}\n{await sessions(invocation)}"
    if chosen[0].session.id == invocation.conversation.transcript.session.id:
        return "That is the current session."
    await invocation.conversation.resume(chosen[0].session)
    return f"Back in: {chosen[0].name}"


async def _lineages(invocation: Invocation) -> list[Lineage]:
    return await lineages(
        invocation.conversation.database, conversation_id=invocation.conversation.id
    )


def _matching(argument: str, every: list[Lineage]) -> list[Lineage]:
    wanted = argument.casefold()
    tests: list[Callable[[int, Lineage], bool]] = [
        lambda number, lineage: wanted == str(number),
        lambda number, lineage: lineage.is_called(wanted),
        lambda number, lineage: wanted in lineage.name.casefold() and not wanted.isdigit(),
    ]
    found = ([t for n, t in enumerate(every, 1) if wanted and test(n, t)] for test in tests)
    return next(filter(None, found), [])


def _lines(invocation: Invocation, every: list[Lineage]) -> list[str]:
    current = invocation.conversation.transcript.lineage_id
    return [
        f"{number}. {lineage.name} – {pluralise(lineage.requests, 'message')}, last on "
        f"{datetime.fromtimestamp(lineage.last_at, UTC):%Y-%m-%d}"
        + (" (current)" if lineage.session.lineage_id == current else "")
        for number, lineage in enumerate(every, 1)
    ]
