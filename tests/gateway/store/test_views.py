"""Replacing a view touches only the rows that differ, a batch at a time."""

import random

import pytest

from gateway.store import rows, views
from gateway.store.db.database import Database
from gateway.store.sessions import StaleSession
from tests.support import both_modes, exchanges, query, shortened, user

pytestmark = pytest.mark.usefixtures("either_database")

ROWS = "SELECT id, position, active FROM messages ORDER BY id"


def contents(messages):
    return [message["content"] for message in messages]


async def test_any_series_of_edits_is_read_back_in_order(reopen, database, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_SIZE", 3)
    chance = random.Random(0)
    transcript = await reopen()
    for step in range(25):
        await transcript.append(user(f"appended {step}"))
        wanted = transcript.messages[:]
        for _ in range(chance.randint(1, 6)):
            place = chance.randrange(len(wanted))
            match chance.choice(["insert", "insert", "edit", "move", "remove"]):
                case "insert":
                    wanted.insert(place, user(f"inserted {step} {place}"))
                case "edit":
                    wanted[place] = wanted[place] | {"content": f"edited {step} {place}"}
                case "move":
                    wanted.insert(place, wanted.pop())
                case "remove" if len(wanted) > 1:
                    del wanted[place]
        await transcript.rewrite(wanted)
        assert contents(transcript.messages) == contents(wanted)
        assert await views.load(database, transcript.session.id) == transcript.messages


async def test_rows_that_stay_are_not_written(home, reopen):
    transcript = await reopen()
    await transcript.append(*exchanges(10, 2))
    before = query(home, ROWS)
    wanted = transcript.messages[:-1]
    wanted[5] = wanted[5] | {"content": "edited"}
    await transcript.rewrite(wanted)
    changed = [row_id for row_id, *_ in sorted(set(query(home, ROWS)) - set(before))]
    assert changed == [6, 21, 22]


@both_modes
async def test_a_failure_between_batches_leaves_the_old_view(reopen, monkeypatch, in_place):
    monkeypatch.setattr(rows, "BATCH_SIZE", 2)
    transcript = await reopen(in_place)
    await transcript.append(*exchanges(5, 2))
    before = transcript.messages[:]
    result = shortened([message | {"content": "edited"} for message in before])
    write, allowed = Database.write, [True, True]

    async def failing(database, transaction):
        if not allowed:
            raise OSError
        allowed.pop()
        return await write(database, transaction)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Database, "write", failing)
        await transcript.commit(before, result)
    transcript = await reopen(in_place)
    assert transcript.messages == before and await transcript.between(1, 100) == before[1:]
    await transcript.commit(before, result)
    assert contents((await reopen()).messages) == contents(result.messages)


async def test_a_plan_for_a_view_that_has_since_changed_is_refused(reopen, database):
    transcript = await reopen()
    session_id = transcript.session.id
    old = await database.read(lambda sql: views.read(sql, session_id))
    plan = views.plan(session_id, old, [user("instead")], old)
    await transcript.append(user("meanwhile"))
    with pytest.raises(StaleSession):
        await database.write(lambda sql: views.switch(sql, plan, session_id, 0))
