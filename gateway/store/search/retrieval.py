"""Ranked search over one conversation's originals.

1. Look up each of the query's terms, and weigh it by its rarity.
2. Score the matching passages and their neighbours (ranking.py).
3. Load the best, drop what the query excludes, and prefer a speaker or month that it names.

Every look-up has a limit, so the cost does not grow with the archive.
"""

import heapq
import math
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Row, select

from agent.messages import full_text
from agent.session.transcript import Passage, SearchQuery, SearchResult
from gateway.store import cursors, rows
from gateway.store.db.database import Database
from gateway.store.db.schema import messages, passages, sessions
from gateway.store.search import index, ranking
from gateway.store.search.terms import is_stop_word, query_terms

_MAX_QUERY_LENGTH = 2_000
_MAX_TERMS = 40
_MAX_MATCHES = 600  # A term with more is common, and is looked up further only beside others.
_MAX_COMMON_TERMS = 5
_MAX_RARE_TERMS = 3  # How many a common term is looked up beside.
_MAX_CANDIDATES = 200
_MAX_RESULTS = 60
_SPEAKER_BONUS = 2.0
_MONTH_BONUS = 2.0

_DETAILS = (
    select(passages, messages.c.role, messages.c.created_at, sessions.c.lineage_id)
    .add_columns(messages.c.extra["speaker"].as_string().label("speaker"))
    .add_columns(rows.IS_HIDDEN.label("is_hidden"))
    .select_from(passages.join(messages, messages.c.id == passages.c.message_id).join(sessions))
    .where(rows.IS_NOT_BEING_ERASED, messages.c.original_id.is_(None))  # See resending.py.
)


async def search(
    database: Database, conversation_id: int, lineage_id: str, query: SearchQuery
) -> SearchResult:
    """The passages that best answer a query. While the index is rebuilt, the result is partial."""

    def read(sql: Connection) -> SearchResult:
        rebuilt_to = cursors.get(sql, index.REBUILDING)
        if rebuilt_to == "0":
            return SearchResult(partial=True)
        scope = index.passage_ids(sql, conversation_id, query.before)
        partial = rebuilt_to is not None and int(rebuilt_to) < scope.stop - 1
        return replace(_search(sql, scope, lineage_id, query), partial=partial)

    return await database.read_in_thread(read)


def _search(sql: Connection, scope: range, lineage_id: str, query: SearchQuery) -> SearchResult:
    terms = dict(islice(query_terms(query.text[:_MAX_QUERY_LENGTH]).items(), _MAX_TERMS))
    if not scope or not terms:
        return SearchResult()
    newest = {term: index.find_passages(sql, scope, _MAX_MATCHES, [term]) for term in terms}
    weights = {term: terms[term] * _rarity(newest[term], scope) for term in terms}
    matches = _add_older_matches(sql, scope, newest)

    own = ranking.score_alone(matches, weights)
    scores = ranking.score_in_context(own, matches, weights)
    best = heapq.nlargest(_MAX_CANDIDATES, scores, key=lambda each: (scores[each], each))
    in_scope = [passage_id for passage_id in best if passage_id in scope]

    candidates = [
        row
        for row in sql.execute(_DETAILS.where(passages.c.id.in_(in_scope)))
        if row.message_id not in query.skip
        and (query.hidden_too or not row.is_hidden)
        and (row.lineage_id == lineage_id or not query.this_lineage)
    ]
    candidates.sort(key=lambda row: (scores[row.id] * _bonus(row, terms), row.id), reverse=True)
    best_weight = max((own.get(row.id, 0) for row in candidates), default=0)
    if not best_weight:
        return SearchResult()
    unique_word_weight = _rarity([scope.start], scope)
    only_stop_words = all(map(is_stop_word, terms))
    return SearchResult(
        _load_passages(sql, candidates[:_MAX_RESULTS]),
        coverage=best_weight / sum(weights.values()),
        rarity=0 if only_stop_words else best_weight / unique_word_weight,
    )


def _rarity(found: list[int], scope: range) -> float:
    """BM25's inverse document frequency of a term, given its newest matches.

    If the list was cut off, the full count is estimated from how far back it reaches.
    """
    count: float = len(found)
    if count >= _MAX_MATCHES:
        count *= len(scope) / (scope.stop - min(found))
    return math.log(1 + (len(scope) - count + 0.5) / (count + 0.5))


def _add_older_matches(
    sql: Connection, scope: range, newest: dict[str, list[int]]
) -> dict[str, set[int]]:
    """Each term's newest matches, and for the common terms also the older ones that matter.

    Those are where a common term stands beside one of the rarest, and where common terms stand
    together: first the two least common, then three, until few enough passages hold them all.
    """
    rare = [term for term, found in newest.items() if 0 < len(found) < _MAX_MATCHES]
    rare.sort(key=lambda term: len(newest[term]))
    del rare[_MAX_RARE_TERMS:]
    common = [term for term, found in newest.items() if len(found) >= _MAX_MATCHES]
    common.sort(key=lambda term: min(newest[term]))  # The least common reaches furthest back.
    del common[_MAX_COMMON_TERMS:]

    matches = {term: set(found) for term, found in newest.items()}
    if rare:
        for term in common:
            matches[term].update(index.find_passages(sql, scope, _MAX_MATCHES, [term], rare))
    for count in range(2, len(common) + 1):
        groups = [[term] for term in common[:count]]
        together = index.find_passages(sql, scope, _MAX_CANDIDATES, *groups)
        for term in common[:count]:
            matches[term].update(together)
        if len(together) < _MAX_CANDIDATES:
            break
    return matches


def _bonus(row: Row[Any], terms: Collection[str]) -> float:
    """The factor by which a passage is preferred if the query names its speaker or its month."""
    bonus = 1.0
    if any(name in terms for name in (row.speaker or "").lower().split()):
        bonus *= _SPEAKER_BONUS
    if datetime.fromtimestamp(row.created_at, UTC).strftime("%B").lower() in terms:
        bonus *= _MONTH_BONUS
    return bonus


def _load_passages(sql: Connection, chosen: list[Row[Any]]) -> list[Passage]:
    """The chosen passages with their texts, which are cut from their messages."""
    wanted = select(messages).where(messages.c.id.in_({row.message_id for row in chosen}))
    texts = {row.id: full_text(rows.to_message(row)) for row in sql.execute(wanted)}
    return [
        Passage(
            row.id,
            row.message_id,
            row.speaker or row.role,
            row.created_at,
            texts[row.message_id][row.start : row.start + row.length],
            row.start,
        )
        for row in chosen
    ]
