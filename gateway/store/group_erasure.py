"""Erasing one person's words from a group, which goes on talking meanwhile.

Their messages are overwritten, and whatever may repeat them is dropped: summaries, quotations and
facts. The first two are made again from what is left.

The archive is done first, in batches. The view changes last and in one transaction, so the model
sees it either whole or erased.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, or_, select, update

from agent.compaction import prompts
from agent.history.system_prompt import first_block
from agent.messages import text_of
from gateway.store import rows
from gateway.store.chats import audience_of
from gateway.store.db import batches
from gateway.store.db.database import Database
from gateway.store.db.schema import conversations, messages, nodes, sessions, standing
from gateway.store.search.index import SEARCH_TOOLS
from gateway.store.sessions import supersede
from gateway.store.standing import void_readings

_ERASED = "[Erased at its author's request.]"
_QUOTING_KEYS = ("recalled", "provider_data")  # Keys of any message that may repeat other ones.
_BATCHES_IN_LAST_WRITE = 3  # If even more of a view has to change, its oldest part goes earlier.

_MAY_REPEAT = or_(
    messages.c.origin == "summary",
    messages.c.extra["name"].as_string().in_(SEARCH_TOOLS),
    *(messages.c.extra[key].as_string().is_not(None) for key in ("standing", *_QUOTING_KEYS)),
)
_CHANGE = update(messages).where(messages.c.id == bindparam("row"))


@dataclass(frozen=True)
class Author:
    """Whose messages are erased, and up to which."""

    identities: Collection[str]
    last_message_id: int

    @property
    def wrote(self) -> ColumnElement[bool]:
        """Whether a row of `messages` is one of those, or a copy of one."""
        sender: ColumnElement[str] = messages.c.extra["sender"].as_string()
        message_id = func.coalesce(messages.c.original_id, messages.c.id)
        return sender.in_(self.identities) & (message_id <= self.last_message_id)


def find_groups(sql: Connection, author: Author) -> dict[int, set[str]]:
    """The conversations that still hold a message of theirs, with their first names in each."""
    query = select(sessions.c.conversation_id, messages.c.extra["speaker"].as_string())
    query = query.select_from(sessions.join(messages)).where(rows.IS_NOT_BEING_ERASED, author.wrote)
    groups: dict[int, set[str]] = defaultdict(set)
    for group, speaker in sql.execute(query.distinct()):
        groups[group].update((speaker or "").split()[:1])
    return groups


async def erase(database: Database, group: int, author: Author, names: Collection[str]) -> None:
    """Erase the author's words from a group. Their passages must have left the index already."""
    session_ids = select(sessions.c.id).filter_by(conversation_id=group)
    current = select(conversations.c.session_id).filter_by(id=group).scalar_subquery()
    affected = batches.select_keys(messages).where(
        messages.c.session_id.in_(session_ids), author.wrote | _MAY_REPEAT
    )
    view_last = affected.order_by(
        messages.c.active, messages.c.session_id == current, messages.c.id
    )
    found = await batches.find(database, view_last)
    await batches.write_each(database, found[:-_BATCHES_IN_LAST_WRITE], partial(_rewrite, author))

    def change_view(sql: Connection) -> int:
        supersede(sql, group)
        newer = _find_added_since(sql, group, author.last_message_id)
        _rewrite(author, sql, [*chain(*found[-_BATCHES_IN_LAST_WRITE:]), *newer])
        _forget_facts(sql, group, names)
        sql.execute(update(sessions).filter_by(conversation_id=group).values(state={}))
        return sql.scalar(select(func.max(nodes.c.id))) or 0

    last_node = await batches.write(database, change_view)
    outdated = nodes.c.lineage_id.in_(session_ids) & (nodes.c.id <= last_node)
    await batches.delete_rows(database, nodes, outdated)


def _find_added_since(sql: Connection, group: int, message_id: int) -> list[int]:
    """The group's later rows, which may have copied or summarised what was not yet erased."""
    # As a join, this could be planned as a walk through the group's whole history.
    owner = select(sessions.c.conversation_id).where(sessions.c.id == messages.c.session_id)
    later = select(messages.c.id).where(messages.c.id > message_id)
    return list(sql.scalars(later.where(owner.scalar_subquery() == group)))


def _rewrite(author: Author, sql: Connection, row_ids: list[int]) -> None:
    wanted = select(messages, author.wrote.label("is_theirs")).where(messages.c.id.in_(row_ids))
    changed = []
    for row in sql.execute(wanted.where(author.wrote | _MAY_REPEAT)).all():
        if row.is_theirs:
            changes = {"content": _ERASED, "origin": "note", "extra": {}}
        else:
            changes = _strip_repetitions(row)
        changed.append({"row": row.id, "content": row.content, "origin": row.origin} | changes)
    if changed:
        sql.execute(_CHANGE, changed)


def _strip_repetitions(row: Row[Any]) -> dict[str, Any]:
    """The changes that rid someone else's row of what may repeat erased words."""
    if "standing" in row.extra:  # The next turn tells the model what still stands.
        content = text_of(first_block(rows.to_message(row))) if row.role == "system" else "Noted."
        return {"content": content, "extra": {}}
    if row.origin == "summary":  # The gap has the next compaction summarise it all again.
        empty = {"body": "", "digest": [], "gap": [1, row.original_id or row.id]}
        return {"content": prompts.PREAMBLE, "extra": {"summary": empty}}
    extra = {key: value for key, value in row.extra.items() if key not in _QUOTING_KEYS}
    if extra.get("name") in SEARCH_TOOLS:
        return {"content": _ERASED, "extra": extra}
    return {"extra": extra}


def _forget_facts(sql: Connection, group: int, names: Collection[str]) -> None:
    """Blank the group's facts that contain one of these first names."""
    audience = audience_of(sql, group)
    void_readings(sql, audience)
    facts = update(standing).filter_by(kind="fact", scope=audience)
    for name in names:
        about_them = facts.where(standing.c.text.contains(name, autoescape=True))
        sql.execute(about_them.values(kind="forgotten", text=""))
