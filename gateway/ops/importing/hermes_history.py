"""Reading Hermes Agent's database, which is never written to."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from agent.errors import ThreadkeepError
from agent.messages import Json, Message, ToolCall, calls_of, text_of, tool_call
from gateway.envelopes import Chat
from gateway.store.db.copying import read_only
from gateway.store.imported import ForeignLineage, ForeignRow, ForeignSession

_PARTS = "\0json:"
_ONE_GO_SECONDS = 0.0001
_SUMMARIES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]", "[PRIOR CONTEXT")


def lineages(path: Path) -> Iterator[ForeignLineage]:
    try:
        with closing(read_only(path)) as database:
            database.row_factory = sqlite3.Row
            database.execute("BEGIN")
            found = database.execute("SELECT * FROM sessions ORDER BY started_at")
            for chain in _chains(list(map(dict, found))):
                sessions = [_session(database, each) for each in chain]
                yield ForeignLineage(_chat(chain[0]), list(_with_copies_marked(sessions)))
    except (sqlite3.Error, LookupError, ValueError, TypeError) as error:
        raise ThreadkeepError(
            f"{path} cannot be read as Hermes 0.19's database ({error!r})."
        ) from error


def _chains(sessions: list[Json]) -> list[list[Json]]:
    """A session that was rotated goes on in its child. Other children are sessions of their own."""
    by_id = {each["id"]: each for each in sessions}
    chains: defaultdict[str, list[Json]] = defaultdict(list)
    roots: dict[str, str] = {}
    for each in sessions:
        parent = by_id.get(each["parent_session_id"], {})
        goes_on = parent.get("end_reason") == "compression" and parent["id"] in roots
        goes_on = goes_on and chains[roots[parent["id"]]][-1] is parent
        roots[each["id"]] = roots[parent["id"]] if goes_on else each["id"]
        chains[roots[each["id"]]].append(each)
    return list(chains.values())


def _chat(session: Json) -> Chat:
    source, chat, thread = session["source"], session.get("chat_id"), session.get("thread_id")
    if source == "telegram" and chat:
        in_a_topic = thread and thread != "1"  # 1 is General.
        return Chat(source, f"{chat}/{thread}" if in_a_topic else chat)
    if source == "discord" and chat:
        return Chat(source, thread or chat)
    return (
        Chat("console", "terminal")
        if source == "cli"
        else Chat("hermes", f"{source}:{chat or session['id']}")
    )


def _session(database: sqlite3.Connection, session: Json) -> ForeignSession:
    found = database.execute(
        "SELECT * FROM messages WHERE session_id = ? ORDER BY id", [session["id"]]
    )
    rows = [_row(dict(row)) for row in found if row["role"] in ("user", "assistant", "tool")]
    kept = ("id", "parent_session_id", "title", "started_at", "ended_at", "end_reason")
    return ForeignSession({name: session[name] for name in kept}, rows)


def _with_copies_marked(sessions: list[ForeignSession]) -> Iterator[ForeignSession]:
    """A copy has its original's time, or was stamped in one go with a compaction's other rows."""
    originals: dict[object, int] = {}

    def marked(row: ForeignRow, stamped: set[float]) -> ForeignRow:
        message = row.message
        calls = message.get("tool_call_id") or tuple(call["id"] for call in calls_of(message))
        same = message["role"], calls or text_of(message)  # Tool traffic may have been shortened.
        original = originals.get((same, message["at"]))
        if original is None and message["at"] in stamped:
            original = originals.get(same)
        originals[same] = originals[same, message["at"]] = original or row.id
        return replace(row, copy_of=original)

    for session in sessions:
        times = pairwise(sorted({row.message["at"] for row in session.rows}))
        stamped = {at for pair in times if pair[1] - pair[0] < _ONE_GO_SECONDS for at in pair}
        yield replace(session, rows=[marked(row, stamped) for row in session.rows])


def _row(row: Json) -> ForeignRow:
    text = _text(row["content"])
    message: Message = {"role": row["role"], "content": text, "at": row["timestamp"]}
    if calls := json.loads(row["tool_calls"] or "[]"):
        message["tool_calls"] = [_call(each) for each in calls]
    if row["role"] == "tool":
        message |= {"tool_call_id": row["tool_call_id"] or "", "name": row["tool_name"] or ""}
    elif text.lstrip().startswith(_SUMMARIES):
        message["origin"] = "summary"
    elif row["role"] == "user":
        message["origin"] = "overheard" if row.get("observed") else "person"
    return ForeignRow(row["id"], message, row.get("active", 1), row.get("compacted", 0))


def _text(content: str | None) -> str:
    if not (content or "").startswith(_PARTS):
        return content or ""
    parts: Any = json.loads(str(content).removeprefix(_PARTS))
    texts = [
        p.get("text", "[Image]") if isinstance(p, dict) else p
        for p in (parts if isinstance(parts, list) else [parts])
    ]
    return "\n\n".join(map(str, texts))


def _call(call: Json) -> ToolCall:
    function = call.get("function", call)
    arguments = function.get("arguments") or "{}"
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return tool_call(call.get("id") or "", function.get("name") or "tool", written)
