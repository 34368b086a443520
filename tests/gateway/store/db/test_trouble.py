"""A database that is locked, full, read-only, damaged or out of date."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import event

from gateway.envelopes import Chat, Post
from gateway.store import outbox
from gateway.store.db import database as database_module
from gateway.store.db import migrate, sqlite
from gateway.store.db.database import Damaged, open_database
from tests.fakes.server import until
from tests.support import Desk, configure, open_desk, prose, query


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT", 0.01)
    monkeypatch.setattr(database_module, "RETRY_SECONDS", 0.01)


def limit_pages(database, pages):
    """The limit is a connection's, and after a failure the writer may get any from the pool."""
    pragma = f"PRAGMA max_page_count = {pages}"
    event.listen(database._engine, "checkout", lambda driver, *_: driver.execute(pragma).fetchall())
    return database.write(lambda sql: sql.exec_driver_sql(pragma).all())


async def test_writes_wait_out_a_lock_while_the_event_loop_and_reads_go_on(home, model):
    async with open_desk(configure(home, model)) as desk:
        database = desk.gateway.services.database
        with closing(sqlite3.connect(home.database, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            asking = asyncio.create_task(desk.ask("hello"))
            await until(lambda: database.trouble)
            assert await desk.host.cursor("any") is None and not asking.done()
        assert await asking == "re: hello"
    assert desk.sent == ["re: hello"] and database.trouble is None


@pytest.mark.parametrize("when", ["arriving", "answering"])
async def test_a_full_disk_loses_nothing_and_is_logged_once(home, model, caplog, when):
    async def fill_up(seen=None):
        await limit_pages(database, 1)
        return answer

    answer = prose(20_000)
    async with open_desk(configure(home, model)) as desk:
        database = desk.gateway.services.database
        model.script = [await fill_up() if when == "arriving" else fill_up]
        asking = asyncio.create_task(desk.ask(prose(20_000, 1)))
        await until(lambda: database.trouble)
        assert "full" in database.trouble and desk.sent == []
        await limit_pages(database, 10**6)
        await asking
    assert desk.sent == [answer] and len(model.turns) == 1
    assert caplog.text.count("not taking work") == 1
    assert query(home, "PRAGMA integrity_check") == [("ok",)]


async def test_a_write_that_waits_keeps_the_database_named_while_others_succeed(database):
    [(pages,)] = await database.read(lambda sql: sql.exec_driver_sql("PRAGMA page_count").all())
    await limit_pages(database, pages + 20)
    chat = Chat("console", "a")
    large = asyncio.create_task(outbox.post(database, chat, [Post("large", data=bytes(10**6))]))
    await until(lambda: database.trouble)
    await outbox.post(database, chat, [Post("small")])
    assert "full" in database.trouble
    large.cancel()
    await asyncio.wait([large])
    assert database.trouble is None


async def test_a_read_only_database_is_an_outage_and_repeats_no_reply(
    home, model, either_database, monkeypatch
):
    """A connection that has become read-only stays so, as one to a demoted server does."""

    def demote(sql):
        if is_demoted and database.is_sqlite:
            sql.exec_driver_sql("PRAGMA query_only = ON")
        elif is_demoted:
            sql.exec_driver_sql("SET TRANSACTION READ ONLY")
            demoted.append(sql.connection.driver_connection)

    is_demoted, demoted = False, []
    async with open_desk(configure(home, model)) as desk:
        database = desk.gateway.services.database
        event.listen(database._engine, "begin", demote)

        async def send(chat_id, part):
            nonlocal is_demoted
            await Desk.send(desk, chat_id, part)
            is_demoted = len(desk.sent) == 1

        monkeypatch.setattr(desk, "send", send)
        await desk.post("hello")
        await until(lambda: database.trouble)
        assert "only" in (await desk.gateway.frontend.health.problems())["database"]
        is_demoted = False
        await desk.ask("again")
        assert await desk.gateway.frontend.health.problems() == {}
        assert all(connection.closed for connection in demoted[:1])
    assert desk.sent == ["re: hello", "re: again"]


async def test_a_file_that_cannot_be_opened_is_an_outage(database, home):
    def connect(dialect, record, arguments, options):
        if not database.trouble:
            return sqlite3.connect(home.path / "unmounted" / "state.db")
        return None

    database._engine.dispose()
    event.listen(database._engine, "do_connect", connect)
    assert await database.scan(lambda sql: sql.exec_driver_sql("SELECT 1").scalar()) == 1


async def test_a_reply_goes_once_whatever_keeps_it_from_being_recorded(home, model, monkeypatch):
    bugs, record = [KeyError()] * 5, outbox.record_progress

    async def record_at_last(*arguments):
        if bugs:
            raise bugs.pop()
        await record(*arguments)

    monkeypatch.setattr(outbox, "record_progress", record_at_last)
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hello")
    assert desk.sent == ["re: hello"] and query(home, "SELECT id FROM outbox") == []


async def test_nothing_more_is_written_to_a_damaged_database(home, model):
    async with open_desk(config := configure(home, model)) as desk:
        await desk.ask("hello")
    [(page,)] = query(home, "SELECT rootpage FROM sqlite_master WHERE name = 'messages'")
    with home.database.open("r+b") as file:
        file.seek((page - 1) * 4_096)
        file.write(b"\xff" * 4_096)
    async with open_desk(config) as desk:
        await desk.post("again")
        await until(desk.gateway.services.database.damaged.is_set)
        with pytest.raises(Damaged, match="threadkeep restore"):
            await desk.post("and again")
    assert query(home, "SELECT count(*) FROM inbox WHERE NOT done") == [(1,)]


async def test_a_migration_takes_a_backup_first_and_changes_nothing_if_it_fails(
    home, model, monkeypatch
):
    def upgrade(sql):
        sql.exec_driver_sql("UPDATE messages SET content = ''")
        raise OSError("halfway")

    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hello")
    before = query(home, "SELECT * FROM messages")
    monkeypatch.setattr(migrate, "REVISION", "9999")
    monkeypatch.setattr(migrate, "upgrade", upgrade)
    with pytest.raises(OSError, match="halfway"):
        async with open_database(home.database):
            pass
    with closing(sqlite3.connect(f"{home.database}.before-9999")) as backup:
        assert backup.execute("SELECT * FROM messages").fetchall() == before
    assert query(home, "SELECT * FROM messages") == before
