"""A link moves a long history in batches, and all of it becomes searchable."""

import asyncio

import pytest

from agent.session.transcript import SearchQuery
from gateway.envelopes import Chat
from gateway.store import chats, handover
from gateway.store.db import batches
from gateway.store.db.database import fence, open_database
from gateway.store.search import retrieval
from gateway.store.search.repair import IndexRepair
from gateway.store.sessions import LeaseLost
from tests.benchmarks.big_home import add_history
from tests.support import SYSTEM, query, transcript_store, user

COUNT = 50
BATCH = 10


@pytest.fixture
async def database(either_database, home, model, monkeypatch):
    """Conversations 1 and 2 have nothing to find, and 3 has a long history."""
    monkeypatch.setattr(batches, "MAX_ROWS", BATCH)
    location = home.load().database
    for chat, count in [("a", 0), ("b", 0), ("c", COUNT)]:
        await add_history(location, Chat("console", chat), count)
    async with open_database(location) as opened:
        yield opened


def link(database, kept, other):
    return database.write(lambda sql: chats.absorb(sql, kept, other))


async def tickets_found(database, conversation_id):
    searches = [SearchQuery(f"ticket{n}") for n in range(COUNT)]
    results = [await retrieval.search(database, conversation_id, "", each) for each in searches]
    return sum(bool(result.passages) for result in results)


async def finish(database, clock):
    index = IndexRepair(database, clock)
    index.resume()
    await index.idle()
    assert await index.check()


async def test_the_link_moves_one_batch_and_the_next_start_moves_the_rest(home, database, clock):
    await link(database, 1, 3)
    assert await tickets_found(database, 1) == BATCH
    await finish(database, clock)
    assert (await tickets_found(database, 1), await tickets_found(database, 3)) == (COUNT, 0)
    assert query(home, "SELECT DISTINCT conversation_id FROM usage") == [(1,)]
    assert not await database.write(handover.next_batch)


async def test_a_second_link_takes_over_what_the_first_has_not_moved(database, clock):
    await link(database, 2, 3)
    await link(database, 1, 2)
    await finish(database, clock)
    assert await tickets_found(database, 1) == COUNT


async def test_turns_are_stored_meanwhile_and_neither_has_to_try_again(database, clock):
    transcript = await transcript_store(database, clock).open(1, SYSTEM)
    await link(database, 1, 3)
    database.retries_transient_errors = False
    for n in range(COUNT // BATCH):
        moving = database.write(handover.next_batch)
        await asyncio.gather(moving, transcript.append(user(f"meanwhile{n}")))
        assert (await transcript.search(SearchQuery(f"meanwhile{n}"))).passages
    assert await tickets_found(database, 1) == COUNT


async def test_it_outlasts_the_job_that_began_it(database, clock):
    def has_ended(sql):
        raise LeaseLost

    async def job():
        fence.set(has_ended)
        index.resume()

    index = IndexRepair(database, clock)
    await link(database, 1, 3)
    await asyncio.create_task(job())
    await index.idle()
    assert await tickets_found(database, 1) == COUNT
