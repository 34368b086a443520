"""/usage: tokens, cache hits and money."""

from collections.abc import Sequence

from gateway.commands.invocation import Invocation
from gateway.models.costs import ModelCost, describe_total, suggest_prices
from gateway.models.describe import pluralise
from gateway.store.db.database import Database
from gateway.store.usage import UsageTotal, load_totals

_PURPOSES = {"reply": "Replies", "summary": "Summaries", "memory": "Memory"}


async def usage(invocation: Invocation, database: Database) -> str:
    owner = {"conversation_id": invocation.conversation.id}
    ever = await load_totals(database, **owner)
    now = await load_totals(database, **owner, lineage_id=invocation.transcript.lineage_id)
    if not ever:
        return "No model has been called in this chat yet."
    return _report(now, ever)


def _report(session: Sequence[UsageTotal], chat: Sequence[UsageTotal]) -> str:
    parts = {
        label: [tally for tally in session if tally.spend.purpose == purpose]
        for purpose, label in _PURPOSES.items()
    }
    parts = {label: found for label, found in parts.items() if found}
    lines = [
        "This session",
        *_figures(session),
        *(f"{label}: {_calls(of)}, {_money(of)}" for label, of in parts.items() if len(parts) > 1),
    ]
    if _calls(chat) != _calls(session):
        lines += ["", "All sessions of this chat", *_figures(chat)]
    if suggestion := suggest_prices(_costs(chat)):
        lines += ["", suggestion]
    return "\n".join(lines)


def _figures(found: Sequence[UsageTotal]) -> list[str]:
    used = [tally.spend.usage for tally in found]
    prompt = sum(u.prompt_tokens for u in used)
    read = sum(u.cache_read_tokens for u in used)
    written = sum(u.completion_tokens for u in used)
    estimated = [tally for tally in found if tally.cost.source.estimated]
    caveat = f" (estimated for {_calls(estimated)})" if estimated else ""
    return [
        f"Tokens: {prompt:,} in, {written:,} out, in {_calls(found)}{caveat}",
        f"Cache hits: {read:,} tokens, {read / max(prompt, 1):.0%} of the input",
        f"Cost: {_money(found)}",
    ]


def _calls(found: Sequence[UsageTotal]) -> str:
    return pluralise(sum(tally.calls for tally in found), "call")


def _money(found: Sequence[UsageTotal]) -> str:
    return describe_total(_costs(found))


def _costs(found: Sequence[UsageTotal]) -> list[ModelCost]:
    return [(tally.spend.model, tally.cost) for tally in found]
