"""Every table says what erasing, linking and moving do with its rows, and that is what happens."""

import pkgutil

import pytest
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Float,
    ForeignKey,
    Integer,
    LargeBinary,
    Table,
    Text,
    select,
)

from gateway.envelopes import Chat, InboxItem, Incoming, Post
from gateway.store import chats, erasure
from gateway.store.db.database import open_database
from gateway.store.db.rules import Custom, DeleteRows, Keep, Readdress, Reassign, declare
from gateway.store.db.schema import metadata, receipts
from gateway.store.search.repair import IndexRepair

OWNERS = (1, 2, 3)
BLANKS = {JSON: {}, Float: 0.0, Integer: 0, BigInteger: 0, LargeBinary: b""}


@pytest.mark.parametrize("table", metadata.sorted_tables, ids=str)
@pytest.mark.parametrize("operation", ["erase", "link", "move"])
def test_every_table_declares_what_happens_to_its_rows(table, operation):
    rules = table.info.get(operation)
    assert rules, f"Give {table.name} an `info=declare(...)` with a rule for `{operation}`."
    for rule in rules:
        if isinstance(rule, Keep):
            assert rule.reason and rules == [rule]
        if isinstance(rule, Custom):
            assert rule.reason and callable(pkgutil.resolve_name(f"gateway.store.{rule.function}"))


def owned_by(owner):
    """The values by which a row belongs to one person, conversation, session and chat."""
    return {
        "conversation_id": owner,
        "session_id": f"id{owner}",
        "lineage_id": f"id{owner}",
        "identity": f"console:{owner}",
        "platform": "console",
        "chat_id": str(owner),
    }


def row_for(table, owner):
    row = {}
    for column in table.columns:
        if column.key in owned_by(owner):
            row[column.key] = owned_by(owner)[column.key]
        elif column.primary_key and isinstance(column.type, Integer):
            row[column.key] = owner
        elif not column.nullable:
            row[column.key] = BLANKS.get(type(column.type), f"{column.key}{owner}")
    return row


@pytest.fixture
def new_table():
    """A table that erasure.py and chats.py have never heard of."""
    table = Table(
        "bookmarks",
        metadata,
        Column("id", Integer, primary_key=True),
        Column("conversation_id", ForeignKey("conversations.id"), nullable=False),
        Column("session_id", ForeignKey("sessions.id"), nullable=False),
        Column("platform", Text, nullable=False),
        Column("chat_id", Text, nullable=False),
        info=declare(
            erase=[DeleteRows(by="conversation_id")], link=[Reassign()], move=[Readdress()]
        ),
    )
    yield
    metadata.remove(table)


@pytest.fixture
async def filled(either_database, home, new_table):
    """A database in which every table has one row for each owner."""

    def fill(sql):
        for table in metadata.sorted_tables:
            sql.execute(table.insert(), [row_for(table, owner) for owner in OWNERS])

    async with open_database(home.load().database) as database:
        await database.write(fill)
        yield database


async def check(database, operation, change, expect):
    """Make a change, pass each generic rule's table to `expect`, and return their names."""

    def dump(sql):
        return {
            table: list(
                map(dict, sql.execute(select(table).order_by(*table.primary_key)).mappings())
            )
            for table in metadata.sorted_tables
        }

    before = await database.read(dump)
    await change
    after = await database.read(dump)
    changed = []
    for table in set(metadata.sorted_tables) - {receipts}:  # Every write stamps a receipt.
        for rule in table.info[operation]:
            if isinstance(rule, Keep):
                assert after[table] == before[table], table.name
            elif not isinstance(rule, Custom):
                expect(before[table], after[table])
                changed.append(table.name)
    assert "bookmarks" in changed
    return set(changed)


async def test_erasing_deletes_the_declared_rows_and_nobody_elses(filled, clock):
    def expect(before, after):
        assert after == before[1:]

    async def erase():
        answered = InboxItem(0, 1, Incoming(Chat("console", "1"), "key", "1", "Ada", "/erase", 0))
        begun = await erasure.begin(filled, answered)
        index = IndexRepair(filled, clock)
        await erasure.carry_out(filled, index, begun)
        await index.idle()
        await erasure.finish(filled, begun, answered, Post("Erased."))

    changed = await check(filled, "erase", erase(), expect)
    assert changed >= {
        "sessions",
        "messages",
        "compactions",
        "nodes",
        "codes",
        "approvals",
        "reminders",
        "set_aside",
    }


async def test_linking_reassigns_the_declared_rows_and_nobody_elses(filled):
    def expect(before, after):
        assert [row["conversation_id"] for row in after] == [1, 1, 3]
        assert after[2] == before[2]

    linking = filled.write(lambda sql: chats.absorb(sql, 1, 2))
    changed = await check(filled, "link", linking, expect)
    assert changed >= {"chats", "sessions", "usage", "approvals", "reminders"}
    waiting = select(metadata.tables["inbox"].c.conversation_id).order_by("id")
    assert await filled.read(lambda sql: sql.scalars(waiting).all()) == [1, 1, 3]


async def test_moving_readdresses_the_declared_rows_and_nobody_elses(filled):
    def expect(before, after):
        assert after == [before[0] | {"chat_id": "new"}, *before[1:]]

    def take_the_new_id(sql):
        """So that no conversation is created, and moving links none."""
        row = {"platform": "console", "chat_id": "new", "conversation_id": 1}
        sql.execute(metadata.tables["chats"].insert(), row)

    await filled.write(take_the_new_id)
    moving = chats.move(filled, Chat("console", "1"), Chat("console", "new"))
    changed = await check(filled, "move", moving, expect)
    assert changed >= {"outbox", "approvals", "reminders"}
