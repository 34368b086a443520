"""Commands about what was said earlier."""

from datetime import UTC, datetime

from agent.memory.passages import quote
from agent.session.transcript import SearchQuery
from agent.tokens import estimate_tokens_rough
from agent.tools.session_search import PARTIAL
from gateway.commands.invocation import Invocation
from gateway.models.describe import pluralise
from gateway.store.db.database import Database
from gateway.store.effects import Effect
from gateway.store.lineages import Lineage, list_lineages

_SEARCH_TOKENS = 450  # About one Discord message.
_SEARCH_PASSAGES = 8
_MAX_LISTED = 20


async def search(invocation: Invocation) -> str:
    if not invocation.argument:
        return "Say what to look for, as in: /search where did we stay in Lisbon?"
    found = await invocation.transcript.search(SearchQuery(invocation.argument, hidden_too=True))
    text = quote(found.passages[:_SEARCH_PASSAGES], _SEARCH_TOKENS, estimate_tokens_rough)
    return (text or "Nothing found. Try other words.") + (PARTIAL if found.partial else "")


async def sessions(invocation: Invocation, database: Database) -> str:
    lines = _lines(
        invocation, await list_lineages(database, conversation_id=invocation.conversation.id)
    )
    hidden = len(lines) - _MAX_LISTED
    older = [f"… and {hidden} before these."] if hidden > 0 else []
    return "\n".join([*older, *lines[-_MAX_LISTED:], "/resume <number or title> goes back to one."])


async def resume(invocation: Invocation, database: Database) -> str | Effect:
    every = await list_lineages(database, conversation_id=invocation.conversation.id)
    chosen = _matching(invocation.argument, every)
    if len(chosen) > 1:
        lines = [
            line for t, line in zip(every, _lines(invocation, every), strict=True) if t in chosen
        ]
        return "\n".join(["Several sessions match. Give the number of one.", *lines[-_MAX_LISTED:]])
    if not chosen:
        problem = (
            "No session of this chat matches that." if invocation.argument else "Say which session."
        )
        return f"{problem}\n{await sessions(invocation, database)}"
    if chosen[0].session.id == invocation.transcript.session.id:
        return "That is the current session."
    switch = await invocation.conversation.resume(chosen[0].session)
    return Effect(f"Back in: {chosen[0].name}", [switch])


def _matching(argument: str, every: list[Lineage]) -> list[Lineage]:
    """Those that the argument names: by number, else by title or id, else by part of a title."""
    wanted = argument.casefold()
    if not wanted:
        return []
    by_number = [each for number, each in enumerate(every, 1) if wanted == str(number)]
    by_name = [each for each in every if each.is_called(wanted)]
    by_part = [each for each in every if wanted in each.name.casefold() and not wanted.isdigit()]
    return by_number or by_name or by_part


def _lines(invocation: Invocation, every: list[Lineage]) -> list[str]:
    current = invocation.transcript.lineage_id
    return [
        f"{number}. {lineage.name} – {pluralise(lineage.requests, 'message')}, last on "
        f"{datetime.fromtimestamp(lineage.last_at, UTC):%Y-%m-%d}"
        + (" (current)" if lineage.session.lineage_id == current else "")
        for number, lineage in enumerate(every, 1)
    ]
