"""Erasing a person's data: the one act that deletes or rewrites stored messages.

1. `begin`, one short transaction, takes their history out of its conversation and records the
   erasure. From then on the conversation is blank.
2. `carry_out` deletes that history, and their words in groups, in batches. It can be repeated, so
   after a kill it simply starts again on what is left.
3. The command waits for its chat's outbox to empty, and `drop_refused_posts` deletes what was set
   aside meanwhile.
4. `finish` drops the record, and queues the acknowledgement in the same transaction.

Each table in schema.py declares what becomes of its rows.
"""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, delete, insert, select, update

from gateway.envelopes import Chat, InboxItem, Post
from gateway.store import cursors, group_erasure, inbox, outbox, people, rows
from gateway.store.chats import audience_of
from gateway.store.db import batches, schema
from gateway.store.db.database import Database, reads, writes
from gateway.store.db.rules import DeleteRows, find_rules
from gateway.store.db.schema import (
    chats,
    conversations,
    messages,
    metadata,
    reminders,
    sessions,
    standing,
)
from gateway.store.group_erasure import Author
from gateway.store.payloads import as_text, read_message
from gateway.store.search.repair import IndexRepair
from gateway.store.sessions import supersede
from gateway.store.standing import void_readings

_SESSIONS_AT_ONCE = 20  # Deleting one scans the table for its children.

UNFINISHED = (
    "Your erasure is unfinished, so some of your data is still stored. To finish it, send /erase "
    "again, or ask the owner to use `threadkeep queue retry`."
)
_UNANSWERED = (
    "/erase has deleted our conversation and unlinked this chat. "
    "What you had sent here and was still unanswered went with it."
)


@dataclass(frozen=True)
class Erasure:
    """An erasure that has been confirmed and is not finished."""

    conversation_id: int
    item_id: int  # The command in the inbox, which stays open until the end.
    identities: list[str]
    last_message_id: int  # What they say in a group after confirming is not erased.
    # The groups in which they spoke, with their names there. The messages cease to tell.
    groups: dict[str, list[str]] = field(default_factory=dict)

    @property
    def tombstone(self) -> int:
        """The id of the conversation that holds the history meanwhile. No chat leads to it."""
        return -self.conversation_id

    @property
    def author(self) -> Author:
        return Author(self.identities, self.last_message_id)


def _cursor_name(conversation_id: int) -> str:
    return f"erasure:{conversation_id}"


def _load(sql: Connection, conversation_id: int) -> Erasure | None:
    stored = cursors.get(sql, _cursor_name(conversation_id))
    return Erasure(**json.loads(stored)) if stored else None


def _save(sql: Connection, erasure: Erasure) -> None:
    cursors.put(sql, _cursor_name(erasure.conversation_id), json.dumps(asdict(erasure)))


def find_begun(sql: Connection, item: InboxItem) -> Erasure | None:
    """The erasure that an earlier attempt at this command has left unfinished."""
    erasure = _load(sql, item.conversation_id)
    return erasure if erasure and erasure.item_id == item.id else None


begun_by = reads(find_begun)


@reads
def is_unfinished(sql: Connection, conversation_id: int) -> bool:
    return _load(sql, conversation_id) is not None


def find_abandoned(sql: Connection, chat: Chat) -> Erasure | None:
    """The chat's unfinished erasure, if its command has been set aside."""
    own = select(chats.c.conversation_id).filter_by(platform=chat.platform, chat_id=chat.id)
    erasure = _load(sql, sql.scalar(own) or 0)
    return erasure if erasure and not inbox.is_open(sql, erasure.item_id) else None


def resume(sql: Connection, erasure: Erasure, item: InboxItem) -> None:
    """Have a new command go on with an erasure, without another confirmation."""
    _save(sql, replace(erasure, item_id=item.id))


@writes
def begin(sql: Connection, item: InboxItem) -> Erasure:
    """Start to erase the sender of a command. It takes over what an earlier erasure has left."""
    conversation_id = item.conversation_id
    identities = [person.identity for person in people.find_linked(sql, item.message.identity)]
    erasure = Erasure(conversation_id, item.id, identities, rows.last_id(sql))
    if earlier := _load(sql, conversation_id):
        identities = sorted({*identities, *earlier.identities})
        erasure = replace(erasure, identities=identities, groups=earlier.groups)
    else:
        sql.execute(insert(conversations), {"id": erasure.tombstone, "audience": ""})
    _save(sql, erasure)

    supersede(sql, conversation_id)
    _delete_standing(sql, conversation_id)
    _delete_reminders(sql, erasure)
    _unlink_identities(sql, identities)
    own = update(sessions).filter_by(conversation_id=conversation_id)
    sql.execute(own.values(conversation_id=erasure.tombstone, parent_session_id=None))
    _reset_conversation(sql, conversation_id, item.message.chat)
    _close_waiting(sql, item)
    return erasure


async def carry_out(database: Database, index: IndexRepair, erasure: Erasure) -> None:
    """Delete the history that `begin` has taken out, and erase the person's words in groups."""
    erasure = await _record_groups(database, erasure)
    # The index is first, since it has to be told the words that it is to forget.
    in_history = messages.c.session_id.in_(_select_session_ids(erasure.tombstone))
    await index.forget(in_history | erasure.author.wrote)
    for group, names in erasure.groups.items():
        await group_erasure.erase(database, int(group), erasure.author, names)
    await _delete_declared_rows(database, erasure)


async def drop_refused_posts(database: Database, erasure: Erasure) -> None:
    aside = schema.set_aside
    refused = (aside.c.conversation_id == erasure.conversation_id) & (aside.c.queue == "outbox")
    await batches.delete_rows(database, aside, refused)


@writes
def finish(sql: Connection, erasure: Erasure, item: InboxItem, reply: Post) -> None:
    sql.execute(delete(conversations).filter_by(id=erasure.tombstone))
    cursors.put(sql, _cursor_name(erasure.conversation_id), None)
    supersede(sql, erasure.conversation_id)  # A worker may have stored a draft meanwhile.
    inbox.close_item(sql, item, [reply])


def _select_session_ids(conversation_id: int) -> Select[Any]:
    """A query for the ids of a conversation's sessions, which include those of its lineages."""
    return select(sessions.c.id).filter_by(conversation_id=conversation_id)


async def _record_groups(database: Database, erasure: Erasure) -> Erasure:
    found = await database.scan(lambda sql: group_erasure.find_groups(sql, erasure.author))
    groups = dict(erasure.groups)
    for group, names in found.items():
        groups[str(group)] = sorted({*names, *groups.get(str(group), ())})
    recorded = replace(erasure, groups=groups)
    await database.write(lambda sql: _save(sql, recorded))
    return recorded


async def _delete_declared_rows(database: Database, erasure: Erasure) -> None:
    """Carry out every table's `DeleteRows`."""
    session_ids = _select_session_ids(erasure.tombstone)
    theirs: dict[str, Any] = {
        "conversation_id": [erasure.conversation_id],
        "session_id": session_ids,
        "lineage_id": session_ids,
        "identity": erasure.identities,
    }
    for table, rule in find_rules(metadata, "erase", DeleteRows):
        if table is not sessions:
            await batches.delete_rows(database, table, table.c[rule.by].in_(theirs[rule.by]))
    # These are last, as the others are found through them.
    in_history: ColumnElement[bool] = sessions.c.conversation_id == erasure.tombstone
    await batches.delete_rows(database, sessions, in_history, _SESSIONS_AT_ONCE)


def _delete_standing(sql: Connection, conversation_id: int) -> None:
    """Delete what stands for the conversation, for its audience and for its lineages."""
    audience = audience_of(sql, conversation_id)
    void_readings(sql, audience)
    scopes = [str(conversation_id), audience]
    of_a_lineage = standing.c.scope.in_(_select_session_ids(conversation_id))
    sql.execute(delete(standing).where(standing.c.scope.in_(scopes) | of_a_lineage))


def _reset_conversation(sql: Connection, conversation_id: int, chat: Chat) -> None:
    """Leave the conversation blank, with `chat` as its only chat.

    The other chats lose their unsent posts, since nothing may be running that would send them.
    """
    is_another = (chats.c.platform != chat.platform) | (chats.c.chat_id != chat.id)
    others = delete(chats).filter_by(conversation_id=conversation_id).where(is_another)
    for platform, chat_id in sql.execute(others.returning(chats.c.platform, chats.c.chat_id)).all():
        sql.execute(delete(schema.outbox).filter_by(platform=platform, chat_id=chat_id))
    blank = {"session_id": None, "model": None, "reasoning_effort": None}
    own = update(conversations).filter_by(id=conversation_id)
    sql.execute(own.values(**blank, audience=chat.audience))


def _close_waiting(sql: Connection, command: InboxItem) -> None:
    """Empty the conversation's open inbox items, but for what was typed in the chat that asked.

    They are reminders that have fired, and messages from the unlinked chats, which are told.
    """
    table = schema.inbox
    waiting = select(table.c.id, as_text(table.c.message)).filter_by(
        conversation_id=command.conversation_id, done=0
    )
    unanswered = set()
    for row in sql.execute(waiting.where(table.c.id != command.id)).all():
        message = read_message(row.message)
        if message and not message.scheduled:
            if message.chat == command.message.chat:
                continue
            unanswered.add(message.chat)
        inbox.close_row(sql, row.id)
    for chat in unanswered:
        outbox.add(sql, chat, [Post(_UNANSWERED)])


def _delete_reminders(sql: Connection, erasure: Erasure) -> None:
    """Delete the conversation's reminders and theirs in any chat, before one can fire."""
    set_by = reminders.c.platform + ":" + reminders.c.message["sender"].as_string()
    is_own = reminders.c.conversation_id == erasure.conversation_id
    sql.execute(delete(reminders).where(is_own | set_by.in_(erasure.identities)))


def _unlink_identities(sql: Connection, identities: list[str]) -> None:
    """Make each identity a nameless person of its own."""
    theirs = update(schema.people).where(schema.people.c.identity.in_(identities))
    sql.execute(theirs.values(name="", person=schema.people.c.identity))
