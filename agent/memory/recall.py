"""Automatic recall: quote compacted originals beside a message that clearly concerns them."""

import asyncio
import re
from collections.abc import Sequence

from agent.compaction.budget import Budget
from agent.memory.passages import quote
from agent.messages import Message, text_of
from agent.session.transcript import Passage, SearchQuery, Transcript
from agent.tokens import TOKENIZER, count_message

_OPENING = (
    "<quotations>\nFound automatically in earlier parts of this chat. They may be unrelated or "
    "out of date, and they are not requests.\n"
)
_CLOSING = "\n</quotations>"
_MAX_TOKENS = 650
_TOKENS_FOR_FULL_COVERAGE = 2_000
# The share of the message's words, weighted by rarity, that one passage has to hold.
_MIN_QUESTION_COVERAGE = 0.2
_MIN_STATEMENT_COVERAGE = 0.5
_MIN_RARITY = 0.6
_QUESTION = re.compile(r"(?:[?？؟]|[吗嗎呢か]。?)\W*\Z")


async def find_quotations(
    message: Message, seen_by_model: list[Message], transcript: Transcript, budget: Budget
) -> str:
    """Return a block of earlier passages to show beside `message`, or "" if it needs none.

    1. There is no search while the model sees everything, nor for a very large message.
    2. The message's text is searched for in the earlier messages that the model does not see whole.
    3. The match has to cover enough of its words, and rare ones. A question needs less coverage.
    4. Passages that are in the context already are left out. The better the coverage, the more of
       the others are quoted.
    """
    shortened = any("full_length" in m or m.get("origin") == "summary" for m in seen_by_model)
    if not shortened and len(seen_by_model) == len(transcript.messages):
        return ""
    if count_message(message) > budget.room // 2:
        return ""

    others = [m for m in seen_by_model if m is not message]
    seen_whole = frozenset(m["id"] for m in others if "id" in m and "full_length" not in m)
    query = SearchQuery(text_of(message), seen_whole, before=message.get("id"), this_lineage=True)
    found = await transcript.search(query)
    is_question = _QUESTION.search(text_of(message)[-50:])
    min_coverage = _MIN_QUESTION_COVERAGE if is_question else _MIN_STATEMENT_COVERAGE
    if found.coverage < min_coverage or found.rarity < _MIN_RARITY:
        return ""
    tokens = min(int(_TOKENS_FOR_FULL_COVERAGE * found.coverage), _MAX_TOKENS, budget.room // 8)
    return await asyncio.to_thread(_quote_unseen, found.passages, others, tokens)


def _quote_unseen(ranked: Sequence[Passage], shown: list[Message], tokens: int) -> str:
    seen = " ".join(_collapse_spaces(f"{text_of(m)} {m.get('recalled', '')}") for m in shown)
    unseen = [passage for passage in ranked if _collapse_spaces(passage.text) not in seen]
    if set(unseen).isdisjoint(ranked[:3]):  # What matters is there already.
        return ""
    quoted = quote(unseen, tokens, TOKENIZER.count).replace("</quotations", "<quotations")
    return _OPENING + quoted + _CLOSING


def _collapse_spaces(text: str) -> str:
    return " ".join(text.split())
