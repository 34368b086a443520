"""Reads: their snapshot, their errors, cancellation and closing."""

import asyncio
import gc
import logging
import sqlite3
import threading
from contextlib import suppress

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.util import await_

from agent.errors import ThreadkeepError
from agent.session.transcript import SearchQuery
from gateway.store import cursors, rows
from gateway.store.db import database as database_module
from gateway.store.db.copying import copy_database, find_damage
from gateway.store.db.database import open_database
from gateway.store.search import ranking
from tests.fakes.server import until
from tests.support import exchanges, query, user

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")

both_ways = pytest.mark.parametrize("way", ["read", "read_in_thread"])


def get(sql):
    return cursors.get(sql, "name")


def put(database, value):
    return database.write(lambda sql: cursors.put(sql, "name", value))


@pytest.fixture
async def no_thread_is_left():
    """Garbage collection is off, since it would end a forgotten connection's thread."""

    def started():
        new = set(threading.enumerate()) - before
        return [thread for thread in new if not thread.name.startswith("asyncio")]

    before = set(threading.enumerate())
    gc.disable()
    try:
        yield
        await until(lambda: not started(), 10)
    finally:
        gc.enable()


@both_ways
async def test_a_read_sees_one_snapshot_and_the_next_sees_what_is_new(home, database, way):
    def read_twice(sql):
        first = get(sql)
        query(home, "UPDATE cursors SET value = 'new'")
        return first, get(sql)

    await put(database, "old")
    assert await getattr(database, way)(read_twice) == ("old", "old")
    assert await getattr(database, way)(get) == "new"


async def test_a_snapshot_holds_across_queries_and_then_ends(database):
    await put(database, "old")
    async with database.read_transaction() as read_transaction:
        assert await read_transaction.read(get) == "old"
        await put(database, "new")
        assert await read_transaction.read(get) == "old"
    assert await database.read(get) == "new"


async def test_many_reads_at_once_share_a_few_connections(either_database, database):
    def connection(sql):
        get(sql)
        return sql.connection.driver_connection

    assert len(set(await asyncio.gather(*(database.read(connection) for _ in range(50))))) <= 4


@pytest.mark.parametrize("then_fails", [False, True])
async def test_a_cancelled_read_keeps_its_connection_and_logs_nothing(
    either_database, no_thread_is_left, home, caplog, then_fails
):
    half_way, may_finish = asyncio.Event(), asyncio.Event()
    connections = set()

    def slow(sql):
        connections.add(sql.connection.driver_connection)
        get(sql)
        half_way.set()
        await_(may_finish.wait())
        return sql.scalar(text("SELECT missing" if then_fails else "SELECT 1"))

    async with open_database(home.load().database) as database:
        for _ in range(10):
            half_way.clear()
            may_finish.clear()
            reading = asyncio.create_task(database.read(slow))
            await half_way.wait()
            reading.cancel()
            with pytest.raises(asyncio.CancelledError):
                await reading
            may_finish.set()
        await put(database, "new")
        assert await asyncio.gather(*(database.read(get) for _ in range(9))) == ["new"] * 9
    del reading
    gc.collect()
    assert len(connections) <= 4
    assert caplog.text == ""


async def test_cancelling_at_any_step_from_opening_to_closing_leaves_nothing(
    either_database, no_thread_is_left, home, caplog
):
    async def use(location):
        async with open_database(location) as database:
            await asyncio.gather(
                database.read(get), database.read(get), database.read_in_thread(get)
            )

    location = home.load().database
    await use(location)
    before = asyncio.all_tasks()
    for steps in [*range(12), *(2**power for power in range(4, 13))]:
        using = asyncio.create_task(use(location))
        for _ in range(steps):
            await asyncio.sleep(0)
        using.cancel()
        with suppress(asyncio.CancelledError):
            await using
        await until(lambda: asyncio.all_tasks() == before)
    assert caplog.text == ""


@pytest.mark.parametrize("fault", ["not a database", "a folder", "foreign"])
async def test_a_file_that_cannot_be_opened_leaves_no_thread(no_thread_is_left, home, fault):
    if fault == "a folder":
        home.database.mkdir()
    elif fault == "foreign":
        query(home, "CREATE TABLE theirs (id)")
    else:
        home.database.write_text("not a database " * 100)
    with pytest.raises(ThreadkeepError, match=r"state\.db"):
        async with open_database(home.database):
            pass
    if fault != "foreign":
        assert await find_damage(home.database)
        with pytest.raises(ThreadkeepError, match="could not be copied"):
            await copy_database(home.database, home.path / "copy")
        assert not (home.path / "copy").exists()


@both_ways
async def test_neither_errors_nor_logs_quote_parameters(either_database, database, caplog, way):
    caplog.set_level(logging.DEBUG)
    statement = text("SELECT * FROM missing WHERE name = :words")
    with pytest.raises(DBAPIError) as raised:
        await getattr(database, way)(lambda sql: sql.execute(statement, {"words": "my secret"}))
    assert "my secret" not in str(raised.value) + caplog.text


@both_ways
async def test_a_read_finds_a_name_with_nul_in_it(either_database, database, way):
    await database.write(lambda sql: cursors.put(sql, "a\0b", "found"))
    assert await getattr(database, way)(lambda sql: cursors.get(sql, "a\0b")) == "found"


@both_ways
async def test_a_transient_error_is_retried_and_logged_once(database, monkeypatch, caplog, way):
    monkeypatch.setattr(database_module, "RETRY_SECONDS", 0)
    troubles = []

    def locked_at_first(sql):
        troubles.append(database.trouble)
        if len(troubles) < 4:
            error = sqlite3.OperationalError("locked")
            error.sqlite_errorname = "SQLITE_BUSY"
            raise OperationalError("SELECT", None, error)
        return "read"

    assert await getattr(database, way)(locked_at_first) == "read"
    assert troubles == [None, None, "locked", "locked"] and database.trouble is None
    assert caplog.text.count("not taking work") == 1


@both_ways
async def test_reads_that_keep_meeting_corruption_mark_the_database_damaged(home, way):
    async with open_database(home.database) as database:
        await put(database, "value")
    [(page,)] = query(home, "SELECT rootpage FROM sqlite_master WHERE name = 'cursors'")
    with home.database.open("r+b") as file:
        file.seek((page - 1) * 4_096)
        file.write(b"\xff" * 4_096)
    async with open_database(home.database) as database:
        for _ in range(3):
            assert not database.damaged.is_set()
            with pytest.raises(DBAPIError, match="malformed"):
                await getattr(database, way)(get)
        assert database.damaged.is_set()


@pytest.mark.postgres
@both_ways
async def test_reads_go_on_after_the_server_restarts(postgres, caplog, way):
    async with open_database(postgres.new_database()) as database:
        await put(database, "kept")
        read = getattr(database, way)
        await asyncio.gather(*(read(get) for _ in range(8)))
        await asyncio.to_thread(postgres.start, "restart")
        assert await asyncio.gather(*(read(get) for _ in range(8))) == ["kept"] * 8
        assert database.trouble is None
    assert {record.name for record in caplog.records} <= {database_module.__name__}


async def test_search_ranks_off_the_event_loop(reopen, monkeypatch):
    def score(*arguments):
        threads.append(threading.current_thread())
        return real(*arguments)

    threads, real = [], ranking.score_in_context
    monkeypatch.setattr(ranking, "score_in_context", score)
    transcript = await reopen()
    await transcript.append(user("the boiler code"))
    assert (await transcript.search(SearchQuery("boiler"))).passages
    assert threads and threading.current_thread() not in threads


async def test_a_whole_conversation_is_decoded_between_other_work(
    either_database, database, reopen, monkeypatch
):
    def decode(row):
        if not runs or runs[-1] is None:
            runs.append(0)
            asyncio.get_running_loop().call_soon(runs.append, None)
        runs[-1] += 1
        return real(row)

    transcript = await reopen()
    await transcript.append(*exchanges(500, 1))
    ids = [message["id"] for message in transcript.messages]
    runs, real = [], rows.to_message
    monkeypatch.setattr(rows, "to_message", decode)
    assert len(await transcript.between(ids[0], ids[-1])) == 1_000
    assert len(await database.read(lambda sql: rows.load(sql, ids))) == 1_001
    assert max(filter(None, runs)) <= 500
