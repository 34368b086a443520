"""A conversation's reasoning effort, and where the price of each model call came from."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("conversations", sa.Column("reasoning_effort", sa.Text))
    op.add_column("usage", sa.Column("price_source", sa.Text))
