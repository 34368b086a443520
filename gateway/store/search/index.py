"""The full-text index: originals cut into passages, numbered in order within a conversation."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, case, delete, insert, select

from agent.messages import Message, calls_of, full_text
from gateway.store import cursors, rows
from gateway.store.db import batches, dialects
from gateway.store.db.schema import messages, passages
from gateway.store.search.terms import indexing_work, to_index_text

REBUILDING = "index"  # A cursor: the last passage indexed again, or 0. Absent when all is well.
STALE = "index:stale"  # A cursor, which is there while the index holds discarded passages.
REMAINDER = "unindexed:"  # With a message's id, a cursor: where its passages end so far.
SEARCH_TOOLS = {"session_search", "lcm_grep", "lcm_describe", "lcm_expand"}

_MAX_PASSAGE_LENGTH = 600
_MAX_WORK = 40_000  # For one message in one write, by `indexing_work`.
_BREAKS = '\n。 ,"'  # Where a passage may end, the best first.
_PASSAGE_BITS = 32  # The low bits of a passage's id number it within its conversation.
_MAX_MESSAGE_ID = 2**31 - 1

# Passages in order, for batches.py. A message is loaded once, so its size counts with its first.
SIZED_PASSAGES = (
    select(passages.c.id, case((passages.c.start == 0, batches.size_of(messages)), else_=0))
    .join(messages, messages.c.id == passages.c.message_id)
    .order_by(passages.c.id)
)
_ADD_PASSAGE = insert(passages)
_NEWEST = (
    select(passages.c.id)
    .where(passages.c.id.between(bindparam("first"), bindparam("last")))
    .where(passages.c.message_id < bindparam("before"))
    .order_by(passages.c.id.desc())
    .limit(1)
)


def passage_ids(sql: Connection, conversation_id: int, before: int | None = None) -> range:
    """The range of ids that a conversation's passages have, up to the message `before`.

    A passage's id starts with its conversation's, so this range scopes every query.
    """
    first = conversation_id << _PASSAGE_BITS
    last = first + (1 << _PASSAGE_BITS) - 1
    newest = sql.scalar(
        _NEWEST, {"first": first, "last": last, "before": before or _MAX_MESSAGE_ID}
    )
    return range(first, newest + 1 if newest else first)


def add(sql: Connection, conversation_id: int, message: Message) -> bool:
    """Cut a stored message into passages, and make them searchable. True if there is more."""
    if _is_a_search(message) or "standing" in message:
        return False
    return add_from(sql, conversation_id, message["id"], full_text(message), 0)


def add_from(sql: Connection, conversation_id: int, message_id: int, text: str, start: int) -> bool:
    """Add a batch of a message's passages. True if that leaves some for remainders.py."""
    parts = []
    work = 0
    for offset, passage in _split(text, start):
        parts.append((message_id, offset, passage))
        start = offset + len(passage)
        work += indexing_work(passage)
        if work >= _MAX_WORK:
            break
    if parts:
        _append(sql, conversation_id, parts)
    if start < len(text):
        cursors.put(sql, f"{REMAINDER}{message_id}", str(start))
    return start < len(text)


def _append(sql: Connection, conversation_id: int, parts: Sequence[tuple[int, int, str]]) -> None:
    """Add passages to a conversation, each given as its message's id, its offset and its text."""
    next_id = passage_ids(sql, conversation_id).stop
    new_rows = []
    texts = {}
    for passage_id, (message_id, start, text) in enumerate(parts, next_id):
        new_rows.append(
            {"id": passage_id, "message_id": message_id, "start": start, "length": len(text)}
        )
        texts[passage_id] = text
    sql.execute(_ADD_PASSAGE, new_rows)
    add_terms(sql, _drop_unreached(texts, cursors.get(sql, REBUILDING)).items())


def remove(sql: Connection, ids: list[int]) -> None:
    """Remove passages. Their messages must be unchanged, as SQLite's index needs the words."""
    _remove(sql, dict(load_texts(sql, load(sql, ids))))


def _remove(sql: Connection, texts: dict[int, str]) -> None:
    if indexed := _drop_unreached(texts, cursors.get(sql, REBUILDING)):
        terms = {passage_id: to_index_text(text) for passage_id, text in indexed.items()}
        dialects.of(sql).remove_terms(sql, terms)
    sql.execute(delete(passages).where(passages.c.id.in_(texts)))


def discard(sql: Connection, ids: list[int]) -> None:
    """Remove passages without reading them, which may leave the index `STALE`."""
    dialect = dialects.of(sql)
    dialect.discard_terms(sql, ids)
    sql.execute(delete(passages).where(passages.c.id.in_(ids)))
    if dialect.keeps_discarded_terms:
        cursors.put(sql, STALE, "yes")


def move_batch(sql: Connection, kept: int, other: int) -> bool:
    """Make the oldest passages of `other` the newest of `kept`, and say whether any are left."""
    scope = passage_ids(sql, other)
    own = SIZED_PASSAGES.where(passages.c.id >= scope.start, passages.c.id < scope.stop)
    batch = load(sql, batches.first(sql, own))
    if not batch:
        return False
    texts = dict(load_texts(sql, batch))
    _remove(sql, texts)
    _append(sql, kept, [(row.message_id, row.start, texts[row.id]) for row in batch])
    return scope[-1] not in texts


def load(sql: Connection, ids: list[int]) -> Sequence[Row[Any]]:
    """These rows of `passages`, in order."""
    return sql.execute(select(passages).where(passages.c.id.in_(ids)).order_by(passages.c.id)).all()


def load_texts(sql: Connection, batch: Sequence[Row[Any]]) -> list[tuple[int, str]]:
    """The id and the text of each of these rows of `passages`."""
    row_ids = list({passage.message_id for passage in batch})
    texts = dict(zip(row_ids, map(full_text, rows.load(sql, row_ids)), strict=True))
    return [(row.id, texts[row.message_id][row.start : row.start + row.length]) for row in batch]


def add_terms(sql: Connection, texts: Iterable[tuple[int, str]]) -> None:
    """Put passages, each given as its id and text, into the database's full-text index."""
    terms = {passage_id: to_index_text(text) for passage_id, text in texts}
    if terms:
        dialects.of(sql).add_terms(sql, terms)


def find_passages(sql: Connection, scope: range, limit: int, *groups: list[str]) -> list[int]:
    """The ids of the newest passages in `scope` that hold a term from every group."""
    return dialects.of(sql).find_passages(sql, scope, limit, groups)


def _drop_unreached(texts: dict[int, str], rebuilt_to: str | None) -> dict[int, str]:
    """Leave out the passages that a rebuild under way has yet to reach, and will index itself."""
    if not rebuilt_to:
        return texts
    return {passage_id: text for passage_id, text in texts.items() if passage_id <= int(rebuilt_to)}


def _is_a_search(message: Message) -> bool:
    """Whether it is only a search tool's call or result.

    Those repeat originals, which would be found twice if they were indexed.
    """
    if message["role"] == "tool":
        return message.get("name") in SEARCH_TOOLS
    names = {call["function"]["name"] for call in calls_of(message)}
    return bool(names) and names <= SEARCH_TOOLS and not message.get("content")


def _split(text: str, start: int) -> Iterator[tuple[int, str]]:
    """Cut a text into passages, each with its offset, at the best break in their second halves."""
    while start < len(text):
        end = start + _MAX_PASSAGE_LENGTH
        if end < len(text):
            middle = start + _MAX_PASSAGE_LENGTH // 2
            breaks = (text.rfind(mark, middle, end) for mark in _BREAKS)
            end = next((at + 1 for at in breaks if at > 0), end)
        yield start, text[start:end]
        start = end
