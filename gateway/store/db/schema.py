"""The tables. A change here needs a migration."""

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

REVISION = "0001"

metadata = MetaData()

conversations = Table(
    "conversations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("session_id", Text),  # The current one.
    Column("model", Text),  # What /model chose.
    Column("audience", Text, nullable=False),  # Whose memory it shares.
    Column("remembered_through", Integer, nullable=False, default=0),  # A message's id.
    sqlite_autoincrement=True,
)

chats = Table(
    "chats",
    metadata,
    Column("platform", Text, primary_key=True),
    Column("chat_id", Text, primary_key=True),
    Column("conversation_id", ForeignKey("conversations.id"), nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("conversation_id", ForeignKey("conversations.id"), nullable=False, index=True),
    Column("parent_session_id", ForeignKey("sessions.id")),
    Column(
        "thread_id", Text, key="lineage_id", nullable=False, index=True
    ),  # The first session of the lineage.
    Column("title", Text),
    Column("title_number", Integer, nullable=False, default=1),
    Column("started_at", Float, nullable=False),
    Column("ended_at", Float),
    Column("end_reason", Text),
    Column("compactions", Integer, nullable=False, default=0),  # Over the whole lineage.
    Column("writer", Text, nullable=False),  # Whoever opened it last. Nobody else may write.
    Column("state", JSON, nullable=False, default={}),
)

messages = Table(
    "messages",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("session_id", ForeignKey("sessions.id"), nullable=False),
    Column("role", Text, nullable=False),
    Column("content", Text),
    Column("active", Integer, nullable=False, default=1),
    Column("compacted", Integer, nullable=False, default=0),
    Column("position", Integer),  # Given by a compaction. Rows without one follow, by id.
    Column("original_id", Integer),  # Set on a copy or a stand-in.
    Column("origin", Text),
    Column("created_at", Float, nullable=False),
    Column("extra", JSON, nullable=False),  # The message's other keys.
    Index("ix_messages_view", "session_id", "active"),
    sqlite_autoincrement=True,
)

passages = Table(
    "passages",
    metadata,
    Column(
        "id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("message_id", Integer, nullable=False),
    Column("start", Integer, nullable=False),
    Column("length", Integer, nullable=False),
)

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
)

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
)

standing = Table(
    "standing",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),  # pin, goal, persona, fact and so on
    Column("scope", Text, nullable=False),  # A conversation, a thread or an audience, by kind.
    Column("text", Text, nullable=False),
    Index("ix_standing_scope", "scope"),
    sqlite_autoincrement=True,
)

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
    Index("ix_usage_day", "at"),
    Index("ix_usage_conversation", "conversation_id", "lineage_id"),
)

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
    UniqueConstraint("platform", "key", name="uq_inbox_key"),
    Index("ix_inbox_waiting", "done", "conversation_id"),
    sqlite_autoincrement=True,
)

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
    Index("ix_outbox_chat", "platform", "chat_id"),
    sqlite_autoincrement=True,
)

people = Table(
    "people",
    metadata,
    Column("identity", Text, primary_key=True),  # A platform, a colon and an id there.
    Column("person", Text, nullable=False, index=True),  # Linked identities share one.
    Column("role", Text),  # Given by pairing or a claim, beside what the settings give.
    Column("name", Text, nullable=False, default=""),
    Column("username", Text, unique=True),  # An allowed one, held by whoever first came with it.
)

codes = Table(
    "codes",
    metadata,
    Column("code", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("identity", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("chat_id", Text, nullable=False),
    Column("expires_at", Float, nullable=False),
)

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
)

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
)

cursors = Table(
    "cursors",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

OWNED = (
    chats,
    sessions,
    usage,
    inbox,
    approvals,
    reminders,
)  # Their rows follow a conversation that is linked.
ADDRESSED = (outbox, approvals, reminders)  # Their rows follow a group that moves.
PERSONAL = (sessions, approvals, reminders)  # Their rows go when a conversation is erased.
