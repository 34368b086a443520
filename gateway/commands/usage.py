"""/usage: tokens, cache hits and money."""

import asyncio
from collections.abc import Sequence

from agent.providers.pricing import UsageTotal
from gateway.commands.invocation import Invocation
from gateway.models.describe import pluralise
from gateway.store.db.database import Database
from gateway.store.usage import load_totals

_PURPOSES = {"reply": "Replies", "summary": "Summaries", "memory": "Memory"}


async def usage(invocation: Invocation, database: Database) -> str:
    owner = {"conversation_id": invocation.conversation.id}
    ever = await load_totals(database, **owner)
    now = await load_totals(database, **owner, lineage_id=invocation.transcript.lineage_id)
    if not ever:
        return "No model has been called in this chat yet."
    return await asyncio.to_thread(_report, now, ever)  # The price list is slow to load.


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
    return "\n".join(lines)


def _figures(found: Sequence[UsageTotal]) -> list[str]:
    used = [tally.spend.usage for tally in found]
    prompt = sum(u.prompt_tokens for u in used)
    read = sum(u.cache_read_tokens for u in used)
    written = sum(u.completion_tokens for u in used)
    return [
        f"Tokens: {prompt:,} in, {written:,} out, in {_calls(found)}",
        f"Cache hits: {read:,} tokens, {read / max(prompt, 1):.0%} of the input",
        f"Cost: {_money(found)}",
    ]


def _calls(found: Sequence[UsageTotal]) -> str:
    return pluralise(sum(tally.calls for tally in found), "call")


def _money(found: Sequence[UsageTotal]) -> str:
    prices = [(tally.spend.model, tally.price()) for tally in found]
    unknown = ", ".join(sorted({model for model, price in prices if price is None}))
    if unknown and all(price is None for _, price in prices):
        return f"unknown, as there is no list price for {unknown}"
    total = sum(price or 0 for _, price in prices)
    amount = f"${total:,.{2 if total >= 1 else 4}f} at list prices"
    return f"{amount}, without {unknown}" if unknown else amount
