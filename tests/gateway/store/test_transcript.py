"""Both storage modes, and what a compaction may and may not do to the rows."""

import asyncio
import itertools
import threading
from contextlib import aclosing, contextmanager, suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Engine, event

from agent.errors import ThreadkeepError
from agent.events import Compacted, Skipped
from agent.session.transcript import SearchQuery
from gateway.store.db.database import Database, open_database
from gateway.store.db.migrate import upgrade
from gateway.store.db.schema import metadata
from gateway.store.sessions import StaleSession
from tests.fakes.models import SUMMARY, Fail, call
from tests.support import (
    assistant,
    both_modes,
    configure,
    exchanges,
    open_desk,
    prose,
    query,
    shortened,
    user,
)

pytestmark = pytest.mark.usefixtures("either_database")


@contextmanager
def after_each_statement(listener):
    event.listen(Engine, "after_cursor_execute", listener)
    try:
        yield
    finally:
        event.remove(Engine, "after_cursor_execute", listener)


async def test_the_migrations_build_the_declared_schema(home):
    def differences(sql):
        upgrade(sql)
        theirs = ("passage_index", "ix_passage", "procrastinate")
        ours = {"include_name": lambda name, *_: not (name or "").startswith(theirs)}
        return compare_metadata(MigrationContext.configure(sql, opts=ours), metadata)

    async with aclosing(Database(home.load().database)) as blank:
        assert await blank.write(differences) == []


@pytest.mark.parametrize(
    ("prepare", "told"),
    [
        (
            [
                "CREATE TABLE alembic_version (version_num)",
                "INSERT INTO alembic_version VALUES ('9999')",
            ],
            "newer",
        ),
        (["CREATE TABLE sessions (id)"], "another program"),
        (None, "cannot be opened"),
    ],
)
@pytest.mark.usefixtures("only_sqlite")
async def test_a_database_that_is_not_ours_to_open_is_refused(home, prepare, told):
    for statement in prepare or []:
        query(home, statement)
    if not prepare:
        home.database.write_text("not a database " * 100)
    with pytest.raises(ThreadkeepError, match=told):
        async with open_database(home.database):
            pass


async def test_in_place_keeps_the_id_and_title_and_flags_the_replaced_rows(home, model):
    model.window = 8_000
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("/title Boiler")
        await desk.compact_times(2)
    [(session, parent, title, ended)] = query(
        home, "SELECT id, parent_session_id, title, end_reason FROM sessions"
    )
    assert (parent, title, ended) == (None, "Boiler", None)
    assert [(e["in_place"], e["old_session_id"], e["session_id"]) for e in desk.events] == [
        (True, "", session)
    ] * 2
    assert query(home, "SELECT active, compacted FROM messages WHERE content LIKE 'mark1 %'") == [
        (0, 1)
    ]
    assert query(home, "SELECT active, compacted FROM messages WHERE content LIKE 'mark0 %'") == [
        (1, 0)
    ]


async def test_rotation_makes_a_lineage_and_carries_the_chats_model(home, model):
    model.windows["other"] = 8_000
    async with open_desk(configure(home, model, compression={"in_place": False})) as desk:
        await desk.ask("/title Bug #7")
        await desk.ask("/model other")
        await desk.compact_times(2)
    a, b, c = query(
        home,
        "SELECT id, parent_session_id, title, end_reason FROM sessions ORDER BY compactions, end_reason IS NULL",
    )
    assert [a[1:], b[1:], c[1:]] == [
        (None, "Bug #7", "compression"),
        (a[0], "Bug #7 #2", "compression"),
        (b[0], "Bug #7 #3", None),
    ]
    assert [(e["in_place"], e["old_session_id"], e["session_id"]) for e in desk.events] == [
        (False, a[0], b[0]),
        (False, b[0], c[0]),
    ]
    assert query(home, "SELECT session_id FROM messages WHERE content LIKE 'mark1 %'") == [(a[0],)]
    assert model.turns[-1].body["model"] == "other"


@both_modes
async def test_content_is_never_rewritten_and_restarts_add_no_rows(home, model, in_place):
    model.window = 8_000
    config = configure(home, model, compression={"in_place": in_place})
    rows = "SELECT id, session_id, role, content, extra FROM messages ORDER BY id"
    model.script = [call("write_file", path="a", content=prose(500)), call("read_file", path="a")]
    async with open_desk(config) as desk:
        await desk.ask("start")
        before = query(home, rows)
        await desk.compact_times(2)
    after = query(home, rows)
    assert after[: len(before)] == before
    for _ in range(5):
        async with open_desk(config) as desk:
            await desk.ask("/status")
    assert query(home, rows) == after


@both_modes
@pytest.mark.parametrize("provider", ["anthropic", "openai", "custom"])
async def test_after_a_restart_the_request_extends_the_last_and_the_summary_is_updated(
    home, model, in_place, provider
):
    model.window, model.thinks, model.summary = 8_000, True, f"{SUMMARY}\nThe valve is blue."
    config = configure(
        home,
        model,
        provider,
        compression={"in_place": in_place},
        model_settings={"context_length": 8_000},
    )
    async with open_desk(config) as desk:
        await desk.compact_times(1)
    last = model.turns[-1]
    async with open_desk(config) as desk:
        desk.clock.time += 3_600
        await desk.ask("back again")
        assert model.turns[-1].prefix[: len(last.prefix)] == last.prefix
        assert (
            str(model.turns[-1].body).count("Let me see." if provider != "openai" else "sealed")
            >= 1
        )
        await desk.compact_times(1)
    assert "The valve is blue." in model.summaries[-1].text
    assert model.refused == []


async def test_the_back_off_survives_a_restart(home, model):
    model.window, model.summary = 16_000, Fail(404)
    config = configure(home, model)
    async with open_desk(config) as desk:
        while not model.summaries:
            await desk.ask(prose(500))
    async with open_desk(config) as desk:
        await desk.ask("hello")
    assert len(model.summaries) == 1


@both_modes
async def test_a_compaction_that_fails_at_any_write_leaves_no_trace(home, reopen, in_place):
    transcript = await reopen(in_place)
    await transcript.append(*exchanges(5, 5))
    dump = lambda: [query(home, f"SELECT * FROM {table} ORDER BY 1") for table in metadata.tables]  # noqa: E731
    before, countdown = dump(), []

    def crash(sql, cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE")) and countdown and not countdown.pop(0):
            raise OSError

    for allowed in itertools.count():
        countdown[:] = [True] * allowed + [False]
        with suppress(OSError), after_each_statement(crash):
            await transcript.commit(transcript.messages, shortened(transcript.messages))
            break
        assert dump() == before
    assert allowed >= 4 and len((await reopen()).messages) == 7


@pytest.mark.parametrize(("write", "length"), [("append", 12), ("commit", 7)])
async def test_a_write_that_is_cancelled_half_way_still_finishes(reopen, write, length):
    transcript = await reopen()
    await transcript.append(*exchanges(5, 5))
    loop = asyncio.get_running_loop()
    half_way = asyncio.Event()
    may_finish = threading.Event()

    def pause(sql, cursor, statement, *_):
        if statement.startswith("INSERT INTO messages"):
            loop.call_soon_threadsafe(half_way.set)
            may_finish.wait()

    with after_each_statement(pause):
        if write == "append":
            task = asyncio.create_task(transcript.append(user("one more")))
        else:
            snapshot = transcript.messages[:]
            task = asyncio.create_task(transcript.commit(snapshot, shortened(snapshot)))
        await half_way.wait()
        task.cancel()
        loop.call_soon(may_finish.set)  # By then the task has met its cancellation.
        with pytest.raises(asyncio.CancelledError):
            await task
        in_memory = transcript.messages[:]
        stored = (await reopen()).messages
    assert len(in_memory) == length
    assert in_memory == stored


@both_modes
async def test_of_two_compactions_at_once_only_one_lands(home, reopen, in_place):
    await (await reopen()).append(*exchanges(5, 5))
    replaced, holder = await reopen(in_place), await reopen(in_place)
    snapshot = holder.messages[:]
    with pytest.raises(StaleSession):
        await replaced.commit(snapshot, shortened(snapshot))
    outcomes = [await holder.commit(snapshot, shortened(snapshot)) for _ in range(2)]
    assert [type(outcome) for outcome in outcomes] == [Compacted, Skipped]
    assert outcomes[0].in_place is in_place and holder.messages == (await reopen()).messages
    assert query(home, "SELECT count(*) FROM messages WHERE origin = 'summary'") == [(1,)]


@both_modes
async def test_messages_stored_since_the_snapshot_follow_the_summary(reopen, in_place):
    transcript = await reopen(in_place)
    await transcript.append(*exchanges(5, 5))
    snapshot = transcript.messages[:]
    await transcript.append(user("meanwhile"))
    await transcript.commit(snapshot, shortened(snapshot))
    await transcript.append(assistant("afterwards"))
    assert [m["content"] for m in transcript.messages[-3:]] == [
        snapshot[-1]["content"],
        "meanwhile",
        "afterwards",
    ]
    assert (await reopen()).messages == transcript.messages


async def test_odd_characters_are_stored_and_read_back(reopen):
    transcript = await reopen()
    await transcript.append(
        user("nul \0 lone \ud83d '); DROP TABLE messages; --") | {"speaker": "\udc00"}
    )
    assert (await reopen()).messages[-1]["content"].replace(
        "\0", "\ufffd"
    ) == "nul \ufffd lone \ufffd '); DROP TABLE messages; --"
    assert (await transcript.search(SearchQuery("\0 \ud83d DROP"))).passages
    assert await transcript.read(10**30) is None
