"""Erasing a person's data: the one act that deletes or rewrites stored messages."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, Select, delete, select, update

from agent.compaction import prompts
from agent.history.system_prompt import first_block
from agent.messages import text_of
from gateway.envelopes import Chat
from gateway.store import rows
from gateway.store.chats import audience_of
from gateway.store.db import dialects
from gateway.store.db.database import writes
from gateway.store.db.rules import DeleteRows, find_rules
from gateway.store.db.schema import (
    chats,
    conversations,
    messages,
    metadata,
    nodes,
    people,
    reminders,
    sessions,
    standing,
)
from gateway.store.search import index
from gateway.store.sessions import supersede

_ERASED = "[Erased at its author's request.]"
_QUOTING_KEYS = ("recalled", "provider_data")  # Keys of any message that may repeat other ones.


@writes
def erase(sql: Connection, conversation_id: int, chat: Chat, identities: Collection[str]) -> None:
    """Erase a person: their own conversation whole, and their words from groups.

    Each table in schema.py declares what becomes of its rows.
    """
    # These three need the rows that are about to be deleted.
    supersede(sql, conversation_id)
    index.remove(sql, conversation_id)
    _delete_standing(sql, conversation_id)

    _delete_declared_rows(sql, conversation_id, identities)
    _reset_conversation(sql, conversation_id, chat)
    for group in _find_groups(sql, identities):
        _erase_from_group(sql, group, identities)
    _delete_reminders(sql, identities)
    _unlink_identities(sql, identities)
    dialects.of(sql).purge_index(sql)


def _select_session_ids(conversation_id: int) -> Select[Any]:
    """A query for the ids of a conversation's sessions, which include those of its lineages."""
    return select(sessions.c.id).filter_by(conversation_id=conversation_id)


def _delete_declared_rows(
    sql: Connection, conversation_id: int, identities: Collection[str]
) -> None:
    """Carry out every table's `DeleteRows`."""
    theirs: dict[str, Any] = {
        "conversation_id": [conversation_id],
        "session_id": _select_session_ids(conversation_id),
        "lineage_id": _select_session_ids(conversation_id),
        "identity": identities,
    }
    rules = find_rules(metadata, "erase", DeleteRows)
    rules.sort(key=lambda found: found[0] is sessions)  # Last, as others are found through it.
    for table, rule in rules:
        sql.execute(delete(table).where(table.c[rule.by].in_(theirs[rule.by])))


def _delete_standing(sql: Connection, conversation_id: int) -> None:
    """Delete what stands for the conversation, for its audience and for its lineages."""
    scopes = [str(conversation_id), audience_of(sql, conversation_id)]
    of_a_lineage = standing.c.scope.in_(_select_session_ids(conversation_id))
    sql.execute(delete(standing).where(standing.c.scope.in_(scopes) | of_a_lineage))


def _reset_conversation(sql: Connection, conversation_id: int, chat: Chat) -> None:
    """Leave the conversation blank, with `chat` as its only chat."""
    is_another = (chats.c.platform != chat.platform) | (chats.c.chat_id != chat.id)
    sql.execute(delete(chats).filter_by(conversation_id=conversation_id).where(is_another))
    blank = {"session_id": None, "model": None, "reasoning_effort": None}
    own = update(conversations).filter_by(id=conversation_id)
    sql.execute(own.values(**blank, audience=chat.audience))


def _find_groups(sql: Connection, identities: Collection[str]) -> list[int]:
    """The conversations that still hold a message from one of these identities."""
    sent_by_them = messages.c.extra["sender"].as_string().in_(identities)
    query = select(sessions.c.conversation_id).join(messages).where(sent_by_them)
    return list(sql.scalars(query.distinct()))


def _erase_from_group(sql: Connection, conversation_id: int, identities: Collection[str]) -> None:
    """Overwrite their messages in a group, and drop whatever may repeat their words.

    That is its summaries, quotations and facts. The first two are made again from what is left.
    """
    session_ids = _select_session_ids(conversation_id)
    every = sql.execute(select(messages).where(messages.c.session_id.in_(session_ids))).all()
    theirs = {row.id: row for row in every if row.extra.get("sender") in identities}
    index.remove(sql, conversation_id, theirs)
    for row in every:
        if row.id in theirs:
            changes = {"content": _ERASED, "origin": "note", "extra": {}}
        else:
            changes = _strip_repetitions(row)
        if changes:
            sql.execute(update(messages).filter_by(id=row.id).values(changes))
    sql.execute(delete(nodes).where(nodes.c.lineage_id.in_(session_ids)))
    speakers = filter(None, (row.extra.get("speaker") for row in theirs.values()))
    _forget_facts(sql, conversation_id, {speaker.split()[0] for speaker in speakers})
    sql.execute(update(sessions).filter_by(conversation_id=conversation_id).values(state={}))
    supersede(sql, conversation_id)


def _strip_repetitions(row: Row[Any]) -> dict[str, Any]:
    """The changes, if any, that rid someone else's row of what may repeat erased words."""
    if "standing" in row.extra:  # The next turn tells the model what still stands.
        content = text_of(first_block(rows.to_message(row))) if row.role == "system" else "Noted."
        return {"content": content, "extra": {}}
    if row.origin == "summary":  # The gap has the next compaction summarise it all again.
        empty = {"body": "", "digest": [], "gap": [1, row.original_id or row.id]}
        return {"content": prompts.PREAMBLE, "extra": {"summary": empty}}
    extra = {key: value for key, value in row.extra.items() if key not in _QUOTING_KEYS}
    if extra.get("name") in index.SEARCH_TOOLS:
        return {"content": _ERASED, "extra": extra}
    return {} if extra == row.extra else {"extra": extra}


def _forget_facts(sql: Connection, conversation_id: int, names: Collection[str]) -> None:
    """Blank the group's facts that contain one of these first names."""
    facts = update(standing).filter_by(kind="fact", scope=audience_of(sql, conversation_id))
    for name in names:
        about_them = facts.where(standing.c.text.contains(name, autoescape=True))
        sql.execute(about_them.values(kind="forgotten", text=""))


def _delete_reminders(sql: Connection, identities: Collection[str]) -> None:
    """Delete the reminders that they have set in any chat."""
    set_by = reminders.c.platform + ":" + reminders.c.message["sender"].as_string()
    sql.execute(delete(reminders).where(set_by.in_(identities)))


def _unlink_identities(sql: Connection, identities: Collection[str]) -> None:
    """Make each identity a nameless person of its own."""
    theirs = update(people).where(people.c.identity.in_(identities))
    sql.execute(theirs.values(name="", person=people.c.identity))
