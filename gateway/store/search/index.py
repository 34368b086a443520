"""The full-text index: originals cut into passages, numbered in order within a conversation."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select

from agent.messages import Message, calls_of, full_text
from gateway.store import cursors, rows
from gateway.store.db import dialects
from gateway.store.db.schema import passages
from gateway.store.search.terms import indexed

REBUILDING = "index"  # A cursor: the last passage indexed again, or 0. Absent when all is well.
BATCH = 500

_PASSAGE_LENGTH = 600
SEARCHES = {"session_search", "lcm_grep", "lcm_describe", "lcm_expand"}

_ADD_PASSAGE = insert(passages)
_NEWEST = (
    select(passages.c.id)
    .where(passages.c.id.between(bindparam("first"), bindparam("last")))
    .where(passages.c.message_id < bindparam("before"))
    .order_by(passages.c.id.desc())
    .limit(1)
)


def passage_ids(sql: Connection, conversation_id: int, before: int | None = None) -> range:
    """A passage's id starts with its conversation's, so a range of ids scopes every query."""
    first, last = conversation_id << 32, ((conversation_id + 1) << 32) - 1
    newest = sql.scalar(_NEWEST, {"first": first, "last": last, "before": before or 2**31 - 1})
    return range(first, newest + 1 if newest else first)


def add(sql: Connection, conversation_id: int, message: Message) -> None:
    parts = (
        [] if _is_a_search(message) or "standing" in message else list(_split(full_text(message)))
    )
    if not parts:
        return
    numbered = list(enumerate(parts, passage_ids(sql, conversation_id).stop))
    sql.execute(
        _ADD_PASSAGE,
        [
            {"id": n, "message_id": message["id"], "start": start, "length": len(part)}
            for n, (start, part) in numbered
        ],
    )
    reached = cursors.get(sql, REBUILDING)
    add_terms(sql, ((n, part) for n, (_, part) in numbered if not reached or n <= int(reached)))


def remove(
    sql: Connection, conversation_id: int, message_ids: Collection[int] | None = None
) -> None:
    scope, reached = passage_ids(sql, conversation_id), cursors.get(sql, REBUILDING)
    own = select(passages).where(passages.c.id >= scope.start, passages.c.id < scope.stop)
    found = [p for p in sql.execute(own) if message_ids is None or p.message_id in message_ids]
    for start in range(0, len(found), BATCH):
        batch = found[start : start + BATCH]
        texts = texts_of(sql, batch)
        if entries := [(n, indexed(part)) for n, part in texts if not reached or n <= int(reached)]:
            dialects.of(sql).remove_terms(sql, entries)
        sql.execute(delete(passages).where(passages.c.id.in_([p.id for p in batch])))


def texts_of(sql: Connection, batch: Sequence[Row[Any]]) -> list[tuple[int, str]]:
    row_ids = list({passage.message_id for passage in batch})
    texts = dict(zip(row_ids, map(full_text, rows.load(sql, row_ids)), strict=True))
    return [(p.id, texts[p.message_id][p.start : p.start + p.length]) for p in batch]


def add_terms(sql: Connection, texts: Iterable[tuple[int, str]]) -> None:
    if entries := [(passage_id, indexed(part)) for passage_id, part in texts]:
        dialects.of(sql).add_terms(sql, entries)


def matching(sql: Connection, scope: range, limit: int, *groups: list[str]) -> list[int]:
    return dialects.of(sql).matching(sql, scope, limit, groups)


def _is_a_search(message: Message) -> bool:
    """Searches repeat originals, which would then be found twice."""
    if message["role"] == "tool":
        return message.get("name") in SEARCHES
    names = {call["function"]["name"] for call in calls_of(message)}
    return bool(names) and names <= SEARCHES and not message.get("content")


def _split(whole: str) -> Iterator[tuple[int, str]]:
    start = 0
    while start < len(whole):
        end = start + _PASSAGE_LENGTH
        if end < len(whole):
            breaks = (whole.rfind(mark, start + _PASSAGE_LENGTH // 2, end) for mark in '\n。 ,"')
            end = next((at + 1 for at in breaks if at > 0), end)
        yield start, whole[start:end]
        start = end
