"""What the queues need: their items' ages and attempts, set-aside items, and open previews."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("inbox", sa.Column("queued_at", sa.Float))
    op.add_column("outbox", sa.Column("queued_at", sa.Float))
    op.add_column("outbox", sa.Column("attempts", sa.Integer, nullable=False, server_default="0"))
    op.add_column(
        "conversations", sa.Column("erasures", sa.Integer, nullable=False, server_default="0")
    )
    op.add_column("conversations", sa.Column("progressed_at", sa.Float))
    now = sa.bindparam("now", time.time(), sa.Float)
    op.execute(sa.text("UPDATE inbox SET queued_at = :now WHERE done = 0").bindparams(now))
    op.execute(sa.text("UPDATE outbox SET queued_at = :now").bindparams(now))

    op.create_table(
        "set_aside",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("conversation_id", sa.Integer, sa.ForeignKey("conversations.id")),
        sa.Column("platform", sa.Text, nullable=False),
        sa.Column("chat_id", sa.Text, nullable=False),
        sa.Column("identity", sa.Text, nullable=False),
        sa.Column("item", sa.JSON, nullable=False),
        sa.Column("data", sa.LargeBinary),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("at", sa.Float, nullable=False),
        sa.Column("retry", sa.Integer, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_set_aside_retry", "set_aside", ["retry"])
    op.create_table(
        "previews",
        sa.Column("platform", sa.Text, primary_key=True),
        sa.Column("chat_id", sa.Text, primary_key=True),
        sa.Column("message_id", sa.Text, primary_key=True),
        sa.Column("inbox_id", sa.Integer, nullable=False),
    )
    op.create_table(
        "receipts",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("serial", sa.BigInteger, nullable=False),
        sa.Column("at", sa.Float, nullable=False),
    )
