"""Long messages, which are indexed a batch at a time."""

import asyncio

import pytest

from agent.session.transcript import SearchQuery
from gateway.store.search.repair import IndexRepair
from tests.support import prose, query, user

pytestmark = pytest.mark.usefixtures("either_database")

LONG = f"aardvark {prose(40_000)} zebra"


@pytest.fixture
def killed(monkeypatch):
    """As if the process had ended before any work in the background."""
    with monkeypatch.context() as patch:
        patch.setattr(IndexRepair, "resume", lambda self: None)
        yield patch


def indexed_chars(home):
    return query(home, "SELECT sum(length) FROM passages")[0][0]


async def found(transcript, word):
    passages = (await transcript.search(SearchQuery(word))).passages
    return sum(word in passage.text for passage in passages)


@pytest.mark.parametrize(
    ("text", "most"), [(LONG, 41_000), ("漢字" * 30_000, 5_000)], ids=["en", "zh"]
)
async def test_the_write_that_stores_it_indexes_only_its_start(home, reopen, killed, text, most):
    await (await reopen()).append(user(text))
    assert 0 < indexed_chars(home) < most


async def test_its_own_chat_finds_its_end_at_once(reopen, killed):
    transcript = await reopen()
    await transcript.append(user(LONG))
    assert await found(transcript, "zebra") == await found(transcript, "aardvark") == 1


async def test_a_search_right_after_a_restart_finds_its_end_too(reopen, killed):
    await (await reopen()).append(user(LONG))
    assert await found(await reopen(), "zebra") == 1


async def test_the_rest_is_indexed_once_after_a_restart(home, database, clock, reopen, killed):
    await (await reopen()).append(user(LONG), user("a later message"))
    killed.undo()
    workers = [IndexRepair(database, clock), IndexRepair(database, clock)]
    for worker in workers:
        worker.resume()
    await asyncio.gather(*(worker.idle() for worker in workers))
    assert indexed_chars(home) == len(LONG + "a later message")
    assert await workers[0].check()
    assert await found(await reopen(), "zebra") == 1
