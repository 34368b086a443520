"""The tables. Each declares what erasing, linking and moving do with its rows: see rules.py.

A change to a column or an index needs a migration, and `REVISION` set to its number.

A lineage's id is that of its first session. The stored column is named `thread_id`, and the code
knows it by the key `lineage_id`.
"""

import time

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

from gateway.store.db.rules import Custom, DeleteRows, Keep, Readdress, Reassign, declare

REVISION = "0003"

metadata = MetaData()

_FOLLOWS_SESSION = Keep("Its rows belong to a session, and follow that.")
_HAS_NO_CHAT = Keep("Its rows name no chat.")

# One history, with its own turns and memory. Linked chats share a conversation.
conversations = Table(
    "conversations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("session_id", Text),  # The current one.
    Column("model", Text),  # What /model chose.
    Column("audience", Text, nullable=False),  # Whose memory it shares.
    # The id of the last message that has been read for facts.
    Column("remembered_through", Integer, nullable=False, default=0),
    Column("reasoning_effort", Text),  # What /reasoning chose.
    # How many erasures have touched its audience. Facts that were read before one are not stored.
    Column("erasures", Integer, nullable=False, server_default="0"),
    Column("progressed_at", Float),  # When a long turn last got further without storing a message.
    sqlite_autoincrement=True,
    info=declare(
        erase=[
            Custom(
                "erasure._reset_conversation", "It is emptied, and goes on for the chat that asked."
            )
        ],
        link=[
            Custom(
                "chats.absorb", "The absorbed one stays, with no session and the other's audience."
            )
        ],
        move=[Custom("chats._change_audience", "An audience is named after its group's id.")],
    ),
)

# The conversation that each chat of a platform belongs to.
chats = Table(
    "chats",
    metadata,
    Column("platform", Text, primary_key=True),
    Column("chat_id", Text, primary_key=True),
    Column("conversation_id", ForeignKey("conversations.id"), nullable=False),
    info=declare(
        erase=[Custom("erasure._reset_conversation", "All are unlinked but the chat that asked.")],
        link=[Reassign()],
        move=[
            Custom("chats.move", "The new id gets a row of its own, and the old one still works.")
        ],
    ),
)

# A stretch of a conversation. /new ends one, and so does a compaction that rotates.
sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("conversation_id", ForeignKey("conversations.id"), nullable=False, index=True),
    Column("parent_session_id", ForeignKey("sessions.id")),
    Column("thread_id", Text, key="lineage_id", nullable=False, index=True),
    Column("title", Text),
    Column("title_number", Integer, nullable=False, default=1),
    Column("started_at", Float, nullable=False),
    Column("ended_at", Float),
    Column("end_reason", Text),
    Column("compactions", Integer, nullable=False, default=0),  # Over the whole lineage.
    Column("writer", Text, nullable=False),  # Whoever opened it last. Nobody else may write.
    Column("state", JSON, nullable=False, default={}),
    info=declare(
        erase=[
            DeleteRows(by="conversation_id"),
            Custom("group_erasure.erase", "A group's saved state describes the old messages."),
        ],
        link=[Reassign(), Custom("chats.absorb", "The absorbed conversation's session ends.")],
        move=[_HAS_NO_CHAT],
    ),
)

# The transcript. A session's active rows are its view.
messages = Table(
    "messages",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("role", Text, nullable=False),
    Column("content", Text),
    Column("active", Integer, nullable=False, default=1),
    Column("compacted", Integer, nullable=False, default=0),
    Column("position", Integer),  # Its place in the view. Without one, that is its id.
    Column("original_id", Integer),  # Set on a copy or a stand-in.
    Column("origin", Text),
    Column("created_at", Float, nullable=False),
    Column("extra", JSON, nullable=False),  # The message's other keys.
    Index("ix_messages_view", "session_id", "active"),
    sqlite_autoincrement=True,
    info=declare(
        erase=[
            DeleteRows(by="session_id"),
            Custom("group_erasure.erase", "In groups, their words are overwritten in place."),
        ],
        link=[_FOLLOWS_SESSION],
        move=[_HAS_NO_CHAT],
    ),
)

# The pieces of messages that search finds. Their words are in the dialect's `passage_index`.
passages = Table(
    "passages",
    metadata,
    Column(
        "id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("message_id", Integer, nullable=False),
    Column("start", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    info=declare(
        erase=[Custom("search.index.remove", "The full-text index must forget them too.")],
        link=[Custom("handover.begin", "A passage's id starts with its conversation's.")],
        move=[_HAS_NO_CHAT],
    ),
)

# The record of each compaction, for /uncompress and for reports.
compactions = Table(
    "compactions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("thread_id", Text, key="lineage_id", nullable=False, index=True),
    Column("at", Float, nullable=False),
    Column("tokens_before", Integer, nullable=False),
    Column("tokens_after", Integer, nullable=False),
    Column("rows_before", JSON, nullable=False),  # The view, as ids of rows in `messages`.
    Column("rows_after", JSON, nullable=False),
    Column("undone_at", Float),
    Column("boundary", Integer),  # If a server compacted its own copy: the last message before.
    info=declare(erase=[DeleteRows(by="lineage_id")], link=[_FOLLOWS_SESSION], move=[_HAS_NO_CHAT]),
)

# The lossless engine's tree of summaries.
nodes = Table(
    "nodes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("thread_id", Text, key="lineage_id", nullable=False, index=True),
    Column("text", Text, nullable=False),
    Column("first", Integer, nullable=False),  # Ids of messages.
    Column("last", Integer, nullable=False),
    Column("depth", Integer, nullable=False),
    Column("children", JSON, nullable=False),
    sqlite_autoincrement=True,
    info=declare(
        erase=[
            DeleteRows(by="lineage_id"),
            Custom("group_erasure.erase", "A group's summaries may repeat their words."),
        ],
        link=[_FOLLOWS_SESSION],
        move=[_HAS_NO_CHAT],
    ),
)

# What outlasts compactions: pins, goals, facts and a chat's choices.
standing = Table(
    "standing",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),  # pin, goal, persona, fact and so on
    Column("scope", Text, nullable=False),  # A conversation, a lineage or an audience, by kind.
    Column("text", Text, nullable=False),
    Index("ix_standing_scope", "scope"),
    sqlite_autoincrement=True,
    info=declare(
        erase=[
            Custom("erasure._delete_standing", "`scope` names one of three things."),
            Custom("group_erasure._forget_facts", "A group's facts may name them."),
        ],
        link=[
            Custom("chats._merge_standing", "Pins and facts are merged; other choices are dropped.")
        ],
        move=[Custom("chats._change_audience", "Facts belong to an audience.")],
    ),
)

# The ledger of model calls.
usage = Table(
    "usage",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("conversation_id", ForeignKey("conversations.id"), nullable=False),
    Column("thread_id", Text, key="lineage_id", nullable=False),
    Column("at", Float, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("provider", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("cache_ttl", Text),
    Column("prompt_tokens", Integer, nullable=False),
    Column("completion_tokens", Integer, nullable=False),
    Column("cache_read_tokens", Integer, nullable=False),
    Column("cache_write_tokens", Integer, nullable=False),
    Column("payer", Text, nullable=False),  # An identity.
    Column("dollars", Float, nullable=False),  # As the caps count it.
    Column("price_source", Text),  # Where that figure came from. Rows of format 0001 have none.
    Index("ix_usage_day", "at"),
    Index("ix_usage_conversation", "conversation_id", "lineage_id"),
    info=declare(
        erase=[Keep("It holds no words, and erasing must not reset the spending caps.")],
        link=[Reassign(gradually=True)],
        move=[_HAS_NO_CHAT],
    ),
)

# Messages that have been accepted. Their keys keep a redelivery from being answered twice.
inbox = Table(
    "inbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("conversation_id", ForeignKey("conversations.id"), nullable=False),
    Column("platform", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("message", JSON(none_as_null=True)),  # Emptied once answered; the key stays.
    Column("attempts", Integer, nullable=False, default=0),
    Column("stored", Integer, nullable=False, default=0),  # It is in the transcript.
    Column("done", Integer, nullable=False, default=0),
    Column("queued_at", Float, default=time.time),
    UniqueConstraint("platform", "key", name="uq_inbox_key"),
    Index("ix_inbox_waiting", "done", "conversation_id"),
    sqlite_autoincrement=True,
    info=declare(
        erase=[Custom("erasure._close_waiting", "An answered row holds only its key.")],
        link=[Custom("chats.absorb", "Those that wait are reassigned. The rest are only keys.")],
        move=[Keep("A reply to the old id is refused by the platform, and then moved.")],
    ),
)

# Posts that have been written and are not yet sent.
outbox = Table(
    "outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("platform", Text, nullable=False),
    Column("chat_id", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("post", JSON, nullable=False),
    Column("data", LargeBinary),  # A file's.
    Column("parts_sent", Integer, nullable=False, default=0),
    Column("queued_at", Float, default=time.time),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Index("ix_outbox_chat", "platform", "chat_id"),
    sqlite_autoincrement=True,
    info=declare(
        erase=[Custom("erasure._reset_conversation", "The chat that asked sends its own first.")],
        link=[Keep("A post belongs to a chat, not to a conversation.")],
        move=[Readdress()],
    ),
)

# Items that a queue has given up on. They stay until they are retried or dropped.
set_aside = Table(
    "set_aside",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("conversation_id", ForeignKey("conversations.id")),  # Unset if its chat is unknown.
    Column("platform", Text, nullable=False),
    Column("chat_id", Text, nullable=False),
    Column("identity", Text, nullable=False),  # Whose words it holds, if one person's.
    Column("item", JSON, nullable=False),  # What its queue needs to try it again.
    Column("data", LargeBinary),  # A file's.
    Column("reason", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("at", Float, nullable=False),
    Column("retry", Integer, nullable=False, default=0),  # The command line has asked for that.
    Index("ix_set_aside_retry", "retry"),
    sqlite_autoincrement=True,
    info=declare(
        erase=[DeleteRows(by="conversation_id"), DeleteRows(by="identity")],
        link=[Reassign()],
        move=[Readdress()],
    ),
)

# Messages on a platform that show a reply while it is written, so that a crash leaves none behind.
previews = Table(
    "previews",
    metadata,
    Column("platform", Text, primary_key=True),
    Column("chat_id", Text, primary_key=True),
    Column("message_id", Text, primary_key=True),
    Column("inbox_id", Integer, nullable=False),  # The message that is being answered.
    info=declare(
        erase=[Keep("It holds no words, and is needed to delete the preview from its chat.")],
        link=[Keep("A preview belongs to a chat, not to a conversation.")],
        move=[Keep("A message's id holds only under the group's old id.")],
    ),
)

# Identities that have been let in, have been linked, or hold a username.
people = Table(
    "people",
    metadata,
    Column("identity", Text, primary_key=True),  # A platform, a colon and an id there.
    Column("person", Text, nullable=False, index=True),  # Linked identities share one.
    Column("role", Text),  # Given by pairing or a claim, beside what the settings give.
    Column("name", Text, nullable=False, default=""),
    Column("username", Text, unique=True),  # An allowed one, held by whoever first came with it.
    info=declare(
        erase=[Custom("erasure._unlink_identities", "Name and links go; permission stays.")],
        link=[Custom("people.link", "/link joins the identities before their conversations.")],
        move=[_HAS_NO_CHAT],
    ),
)

# One-time codes, for pairing, claiming, linking and confirming /erase.
codes = Table(
    "codes",
    metadata,
    Column("code", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("identity", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("chat_id", Text, nullable=False),
    Column("expires_at", Float, nullable=False),
    info=declare(
        erase=[DeleteRows(by="identity")],
        link=[Keep("A code belongs to an identity.")],
        move=[Keep("A code expires within a day.")],
    ),
)

# Tool calls that wait for a person's yes or no.
approvals = Table(
    "approvals",
    metadata,
    Column("code", Text, primary_key=True),
    Column("conversation_id", ForeignKey("conversations.id"), nullable=False, index=True),
    Column("call", Text, nullable=False),  # A hash of the turn and of exactly what was asked.
    Column("identity", Text, nullable=False),
    Column("platform", Text, nullable=False),
    Column("chat_id", Text, nullable=False),
    Column("granted", Integer),
    Column("expires_at", Float, nullable=False),
    info=declare(erase=[DeleteRows(by="conversation_id")], link=[Reassign()], move=[Readdress()]),
)

# Reminders and scheduled tasks.
reminders = Table(
    "reminders",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("conversation_id", ForeignKey("conversations.id"), nullable=False, index=True),
    Column("platform", Text, nullable=False),
    Column("chat_id", Text, nullable=False),
    Column("message", JSON, nullable=False),  # What arrives when it is due.
    Column("cron", Text),
    Column("zone", Text, nullable=False),
    Column("due_at", Float, nullable=False, index=True),
    sqlite_autoincrement=True,
    info=declare(
        erase=[
            DeleteRows(by="conversation_id"),
            Custom("erasure._delete_reminders", "Those that they set in groups go too."),
        ],
        link=[Reassign()],
        move=[Readdress()],
    ),
)

# Named values: how far some work has come, a group's former id, a conversation's draft.
cursors = Table(
    "cursors",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    info=declare(
        erase=[
            Custom("sessions.supersede", "The conversation's draft is dropped."),
            Custom("search.remainders.drop", "What was left to index never will be."),
        ],
        link=[Custom("sessions.supersede", "The absorbed conversation's draft is dropped.")],
        move=[Custom("chats.move", "The old id is recorded, so that its permission holds.")],
    ),
)

# On PostgreSQL, the stamps by which a retried write knows that it was committed.
receipts = Table(
    "receipts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("serial", BigInteger, nullable=False),
    Column("at", Float, nullable=False),
    info=declare(
        erase=[Keep("It holds only numbers.")],
        link=[Keep("It belongs to a process.")],
        move=[Keep("It belongs to a process.")],
    ),
)
