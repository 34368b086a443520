"""Reading Hermes Agent's database, which is never written to."""

import json
import sqlite3
from collections.abc import AsyncGenerator, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from agent.errors import ThreadkeepError
from agent.messages import Json, Message, ToolCall, calls_of, text_of, tool_call
from gateway.envelopes import Chat
from gateway.store.db.copying import fetch_rows, open_read_only
from gateway.store.db.reader import ReadTransaction
from gateway.store.imported import ForeignLineage, ForeignRow, ForeignSession

_PARTS_PREFIX = "\0json:"  # Marks content that is a list of parts, in JSON.
_MAX_BULK_GAP_SECONDS = 0.0001  # Rows that are closer in time were written by one compaction.
_SUMMARY_PREFIXES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]", "[PRIOR CONTEXT")
_SESSION_COLUMNS = ("id", "parent_session_id", "title", "started_at", "ended_at", "end_reason")
_GENERAL_TOPIC = "1"


async def read_lineages(path: Path) -> AsyncGenerator[ForeignLineage, None]:
    """Hermes's lineages, one at a time and all from one snapshot."""
    try:
        async with open_read_only(path) as reader, reader.read_transaction() as read_transaction:
            every = await fetch_rows(read_transaction, "SELECT * FROM sessions ORDER BY started_at")
            for lineage in _group_by_lineage(every):
                sessions = [await _read_session(read_transaction, session) for session in lineage]
                yield ForeignLineage(_to_chat(lineage[0]), list(_mark_copies(sessions)))
    except (sqlite3.Error, LookupError, ValueError, TypeError) as error:
        raise ThreadkeepError(
            f"{path} cannot be read as Hermes 0.19's database ({error!r})."
        ) from error


def _group_by_lineage(sessions: list[Json]) -> list[list[Json]]:
    """Group sessions, given oldest first, into lineages.

    A session that was rotated goes on in its first child. Other children begin lineages.
    """
    lineages: list[list[Json]] = []
    rotated: dict[str, list[Json]] = {}  # By the id of a last session that awaits its child.
    for session in sessions:
        lineage = rotated.pop(session["parent_session_id"], None)
        if lineage is None:
            lineage = []
            lineages.append(lineage)
        lineage.append(session)
        if session.get("end_reason") == "compression":
            rotated[session["id"]] = lineage
    return lineages


def _to_chat(session: Json) -> Chat:
    """The chat that a session belongs to here. Platforms that we lack are filed under `hermes`."""
    source = session["source"]
    chat_id = session.get("chat_id")
    thread_id = session.get("thread_id")  # A Telegram topic or a Discord thread.
    if source == "telegram" and chat_id:
        in_a_topic = thread_id and thread_id != _GENERAL_TOPIC
        return Chat(source, f"{chat_id}/{thread_id}" if in_a_topic else chat_id)
    if source == "discord" and chat_id:
        return Chat(source, thread_id or chat_id)
    if source == "cli":
        return Chat("console", "terminal")
    return Chat("hermes", f"{source}:{chat_id or session['id']}")


async def _read_session(read_transaction: ReadTransaction, session: Json) -> ForeignSession:
    found = await fetch_rows(
        read_transaction, "SELECT * FROM messages WHERE session_id = ? ORDER BY id", session["id"]
    )
    rows = [_to_row(row) for row in found if row["role"] in ("user", "assistant", "tool")]
    return ForeignSession({name: session[name] for name in _SESSION_COLUMNS}, rows)


def _mark_copies(sessions: list[ForeignSession]) -> Iterator[ForeignSession]:
    """Set `copy_of` on the rows that a compaction copied, which Hermes does not record.

    A copy says the same as an earlier row, and either has that row's time or was written in bulk
    with the compaction's other rows. Any other repetition was really said again.
    """
    by_content: dict[object, int] = {}
    by_content_and_time: dict[object, int] = {}

    def mark(row: ForeignRow, bulk_times: set[float]) -> ForeignRow:
        content = _content_key(row.message)
        at = row.message["at"]
        original = by_content_and_time.get((content, at))
        if original is None and at in bulk_times:
            original = by_content.get(content)
        by_content[content] = original or row.id
        by_content_and_time[content, at] = original or row.id
        return replace(row, copy_of=original)

    for session in sessions:
        bulk_times = _find_bulk_times(session)
        yield replace(session, rows=[mark(row, bulk_times) for row in session.rows])


def _content_key(message: Message) -> object:
    """What a message shares with its copies. Tool traffic may be shortened, so it goes by ids."""
    call_ids = message.get("tool_call_id") or tuple(call["id"] for call in calls_of(message))
    return message["role"], call_ids or text_of(message)


def _find_bulk_times(session: ForeignSession) -> set[float]:
    """The times of the rows that were written in bulk."""
    bulk_times: set[float] = set()
    for earlier, later in pairwise(sorted({row.message["at"] for row in session.rows})):
        if later - earlier < _MAX_BULK_GAP_SECONDS:
            bulk_times |= {earlier, later}
    return bulk_times


def _to_row(row: Json) -> ForeignRow:
    text = _to_text(row["content"] or "")
    message: Message = {"role": row["role"], "content": text, "at": row["timestamp"]}
    if calls := json.loads(row["tool_calls"] or "[]"):
        message["tool_calls"] = [_to_call(each) for each in calls]
    if row["role"] == "tool":
        message |= {"tool_call_id": row["tool_call_id"] or "", "name": row["tool_name"] or ""}
    elif text.lstrip().startswith(_SUMMARY_PREFIXES):
        message["origin"] = "summary"
    elif row["role"] == "user":
        message["origin"] = "overheard" if row.get("observed") else "person"
    return ForeignRow(row["id"], message, row.get("active", 1), row.get("compacted", 0))


def _to_text(content: str) -> str:
    """Stored content as plain text, with a placeholder for each picture."""
    if not content.startswith(_PARTS_PREFIX):
        return content
    parts: Any = json.loads(content.removeprefix(_PARTS_PREFIX))
    if not isinstance(parts, list):
        parts = [parts]
    texts = [part.get("text", "[Image]") if isinstance(part, dict) else part for part in parts]
    return "\n\n".join(map(str, texts))


def _to_call(call: Json) -> ToolCall:
    function = call.get("function", call)
    arguments = function.get("arguments") or "{}"
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return tool_call(call.get("id") or "", function.get("name") or "tool", written)
