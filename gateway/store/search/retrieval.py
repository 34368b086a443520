"""Ranked search over one conversation's originals. Its cost does not grow with the archive."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Row, select

from agent.messages import full_text
from agent.session.transcript import Passage, SearchQuery, SearchResult
from gateway.store import cursors, rows
from gateway.store.db.database import reads
from gateway.store.db.schema import messages, passages, sessions
from gateway.store.search import index, ranking
from gateway.store.search.terms import is_function_word, query_terms

_LONGEST_QUERY = 2_000
_MOST_TERMS = 40
_MOST_MATCHES = 600  # A term with more is common, and is looked up only beside rarer ones.
_MOST_COMMON_TERMS = 5
_CANDIDATES = 200
_RESULTS = 60
_NAMED_SPEAKER = 2.0
_NAMED_MONTH = 2.0

_DETAILS = (
    select(passages, messages.c.role, messages.c.created_at, sessions.c.lineage_id)
    .add_columns(messages.c.extra["speaker"].as_string().label("speaker"))
    .select_from(passages.join(messages, messages.c.id == passages.c.message_id).join(sessions))
)


@reads
def search(
    sql: Connection, conversation_id: int, lineage_id: str, query: SearchQuery
) -> SearchResult:
    rebuilt_to = cursors.get(sql, index.REBUILDING)
    if rebuilt_to == "0":
        return SearchResult(partial=True)
    scope = index.passage_ids(sql, conversation_id, query.before)
    found = _search(sql, scope, lineage_id, query)
    return replace(found, partial=rebuilt_to is not None and int(rebuilt_to) < scope.stop - 1)


def _search(sql: Connection, scope: range, lineage_id: str, query: SearchQuery) -> SearchResult:
    terms = dict(islice(query_terms(query.text[:_LONGEST_QUERY]).items(), _MOST_TERMS))
    if not scope or not terms:
        return SearchResult()
    matches = {term: index.matching(sql, scope, _MOST_MATCHES, [term]) for term in terms}
    weights = {term: terms[term] * _rarity(matches[term], scope) for term in terms}
    complete = _completed(sql, scope, matches)
    own = ranking.own_scores(complete, weights)
    scores = ranking.in_context(own, complete, weights)
    best = heapq.nlargest(_CANDIDATES, scores, key=lambda each: (scores[each], each))
    candidates = [
        row
        for row in sql.execute(_DETAILS.where(passages.c.id.in_([i for i in best if i in scope])))
        if row.message_id not in query.skip
        and (row.lineage_id == lineage_id or not query.this_lineage)
    ]
    candidates.sort(key=lambda row: (scores[row.id] * _bonus(row, terms), row.id), reverse=True)
    matched = max((own.get(row.id, 0) for row in candidates), default=0)
    if not matched:
        return SearchResult()
    telling = not all(map(is_function_word, terms))
    return SearchResult(
        _passages(sql, candidates[:_RESULTS]),
        coverage=matched / sum(weights.values()),
        rarity=matched / _rarity([scope.start], scope) if telling else 0,
    )


def _rarity(found: list[int], scope: range) -> float:
    """BM25's inverse document frequency. A cut-off list is scaled by how far back it reaches."""
    count: float = len(found)
    if count >= _MOST_MATCHES:
        count *= len(scope) / (scope.stop - min(found))
    return math.log(1 + (len(scope) - count + 0.5) / (count + 0.5))


def _completed(sql: Connection, scope: range, matches: dict[str, list[int]]) -> dict[str, set[int]]:
    """Add older matches of the common terms, where they stand together or beside rare ones."""
    rare = [term for term, found in matches.items() if 0 < len(found) < _MOST_MATCHES]
    rare.sort(key=lambda term: len(matches[term]))
    common = [term for term, found in matches.items() if len(found) >= _MOST_MATCHES]
    common = sorted(common, key=lambda term: min(matches[term]))[:_MOST_COMMON_TERMS]

    complete = {term: set(found) for term, found in matches.items()}
    for term in common if rare else []:
        complete[term].update(index.matching(sql, scope, _MOST_MATCHES, [term], rare[:3]))
    for count in range(2, len(common) + 1):
        together = index.matching(sql, scope, _CANDIDATES, *([term] for term in common[:count]))
        for term in common[:count]:
            complete[term].update(together)
        if len(together) < _CANDIDATES:
            break
    return complete


def _bonus(row: Row[Any], terms: Iterable[str]) -> float:
    """Prefer what was said by someone, or in a month, that the query names."""
    speaker = (row.speaker or "").lower().split()
    month = datetime.fromtimestamp(row.created_at, UTC).strftime("%B").lower()
    by_them = any(name in terms for name in speaker)
    return (_NAMED_SPEAKER if by_them else 1) * (_NAMED_MONTH if month in terms else 1)


def _passages(sql: Connection, chosen: list[Row[Any]]) -> list[Passage]:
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
