"""Erasing a person's data: the one act that deletes or rewrites stored messages."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, select, update

from agent.compaction import prompts
from agent.history.system_prompt import first_block
from agent.messages import text_of
from gateway.envelopes import Chat
from gateway.store import rows
from gateway.store.db import dialects, schema
from gateway.store.db.database import writes
from gateway.store.db.schema import conversations, messages, people, sessions, standing
from gateway.store.search import index
from gateway.store.sessions import supersede

_ERASED = "[Erased at its author's request.]"


@writes
def erase(sql: Connection, conversation_id: int, chat: Chat, identities: Collection[str]) -> None:
    """Their own conversation goes whole, and their words go from groups."""
    _delete_conversation(sql, conversation_id, chat)
    theirs = select(sessions.c.conversation_id).join(messages)
    theirs = theirs.where(messages.c.extra["sender"].as_string().in_(identities))
    for group in list(sql.scalars(theirs.distinct())):
        _erase_from_group(sql, group, identities)
    set_by = schema.reminders.c.platform + ":" + schema.reminders.c.message["sender"].as_string()
    sql.execute(delete(schema.reminders).where(set_by.in_(identities)))
    unlinked = {"name": "", "person": people.c.identity}
    sql.execute(update(people).where(people.c.identity.in_(identities)).values(unlinked))
    sql.execute(delete(schema.codes).where(schema.codes.c.identity.in_(identities)))
    dialects.of(sql).purge_index(sql)


def _delete_conversation(sql: Connection, conversation_id: int, chat: Chat) -> None:
    own = select(sessions.c.id).filter_by(conversation_id=conversation_id)
    audience = sql.scalar(select(conversations.c.audience).filter_by(id=conversation_id))
    supersede(sql, conversation_id)
    index.remove(sql, conversation_id)
    sql.execute(delete(messages).where(messages.c.session_id.in_(own)))
    for table in (schema.nodes, schema.compactions):
        sql.execute(delete(table).where(table.c.lineage_id.in_(own)))
    scoped = standing.c.scope.in_([str(conversation_id), audience]) | standing.c.scope.in_(own)
    sql.execute(delete(standing).where(scoped))
    for table in schema.PERSONAL:
        sql.execute(delete(table).filter_by(conversation_id=conversation_id))
    linked = delete(schema.chats).filter_by(conversation_id=conversation_id)
    sql.execute(
        linked.where(
            (schema.chats.c.platform != chat.platform) | (schema.chats.c.chat_id != chat.id)
        )
    )
    blank = {"session_id": None, "model": None, "audience": chat.audience}
    sql.execute(update(conversations).filter_by(id=conversation_id).values(blank))


def _erase_from_group(sql: Connection, conversation_id: int, identities: Collection[str]) -> None:
    """Summaries, quotations and facts may repeat their words, so those are made again."""
    own = select(sessions.c.id).filter_by(conversation_id=conversation_id)
    every = sql.execute(select(messages).where(messages.c.session_id.in_(own))).all()
    theirs = {row.id for row in every if row.extra.get("sender") in identities}
    index.remove(sql, conversation_id, theirs)
    for row in every:
        extra = {k: v for k, v in row.extra.items() if k not in ("recalled", "provider_data")}
        changed: dict[str, object] = {"extra": extra}
        if row.id in theirs:
            changed = {"content": _ERASED, "origin": "note", "extra": {}}
        elif "standing" in extra:  # The next turn tells the model what still stands.
            first = text_of(first_block(rows.to_message(row))) if row.role == "system" else "Noted."
            changed = {"content": first, "extra": {}}
        elif row.origin == "summary":
            owed = {"body": "", "digest": [], "gap": [1, row.original_id or row.id]}
            changed = {"content": prompts.PREAMBLE, "extra": {"summary": owed}}
        elif extra.get("name") in index.SEARCH_TOOLS:
            changed["content"] = _ERASED
        if changed != {"extra": row.extra}:
            sql.execute(update(messages).filter_by(id=row.id).values(changed))
    sql.execute(delete(schema.nodes).where(schema.nodes.c.lineage_id.in_(own)))
    names = {
        row.extra["speaker"].split()[0]
        for row in every
        if row.id in theirs and row.extra.get("speaker")
    }
    _forget_facts(sql, conversation_id, names)
    sql.execute(update(sessions).filter_by(conversation_id=conversation_id).values(state={}))
    supersede(sql, conversation_id)


def _forget_facts(sql: Connection, conversation_id: int, names: Collection[str]) -> None:
    audience = sql.scalar(select(conversations.c.audience).filter_by(id=conversation_id))
    for name in names:
        about = update(standing).filter_by(kind="fact", scope=audience)
        about = about.where(standing.c.text.contains(name, autoescape=True))
        sql.execute(about.values(kind="forgotten", text=""))
