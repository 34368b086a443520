"""Group commit."""

import asyncio
import threading

import pytest
from sqlalchemy import Engine, event, text
from sqlalchemy.exc import IntegrityError

from tests.support import query


def add(name):
    def transaction(sql):
        sql.execute(text("INSERT INTO notes VALUES (:name)"), {"name": name})
        return name

    return transaction


async def write_as_one_group(database, transactions):
    """Their outcomes, and how many commits they took. They queue up behind a write that waits."""
    loop = asyncio.get_running_loop()
    busy = asyncio.Event()
    all_queued = threading.Event()
    commits = []

    def hold(sql):
        sql.exec_driver_sql("CREATE TABLE notes (name NOT NULL)")
        loop.call_soon_threadsafe(busy.set)
        all_queued.wait()

    def count(sql):
        commits.append(sql)

    event.listen(Engine, "commit", count)
    try:
        holding = asyncio.create_task(database.write(hold))
        await busy.wait()
        group = asyncio.gather(*map(database.write, transactions), return_exceptions=True)
        loop.call_soon(all_queued.set)  # After each task's first step, which queues its write.
        await holding
        return await group, len(commits) - 1
    finally:
        event.remove(Engine, "commit", count)


async def test_writes_that_wait_together_commit_once(home, database):
    assert await write_as_one_group(database, map(add, "abc")) == (["a", "b", "c"], 1)
    assert query(home, "SELECT name FROM notes") == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("error", [ValueError, IntegrityError])
async def test_a_failing_write_fails_only_itself(home, database, place, error):
    def fail(sql):
        add("half done")(sql)
        if error is IntegrityError:
            add(None)(sql)
        raise ValueError

    transactions = [add("a"), add("b")]
    transactions.insert(place, fail)
    outcomes, _ = await write_as_one_group(database, transactions)
    assert isinstance(outcomes.pop(place), error)
    assert outcomes == ["a", "b"]
    assert query(home, "SELECT name FROM notes") == [("a",), ("b",)]
