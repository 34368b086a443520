"""What the first release stored still opens and carries on. tests/released/0001 describes it."""

import gzip
import json
import sqlite3
import tarfile
from contextlib import closing

import pytest

from tests.fakes.models import call
from tests.fakes.server import FakeClock, until
from tests.support import ROOT, configure, open_desk, prose, query, threadkeep

RELEASED = ROOT / "tests/released/0001"
STOPPED_AT = 1_800_000_000
DAY = 24 * 3_600
TABLES = (
    *("conversations", "chats", "sessions", "messages", "passages", "compactions", "nodes"),
    *("standing", "usage", "inbox", "outbox", "people", "reminders"),
)


def unpack(folder):
    with tarfile.open(RELEASED / "home.tar.gz") as archive:
        archive.extractall(folder, filter="data")


def parsed(value):
    """SQLite gives JSON as text, and PostgreSQL as values."""
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value


def read_tables(run, columns):
    return {
        table: [
            list(map(parsed, row))
            for row in run(f"SELECT {columns[table]} FROM {table} ORDER BY 1, 2")
        ]
        for table in TABLES
    }


@pytest.fixture(
    params=[
        "home",
        "backup",
        pytest.param("moved", marks=pytest.mark.postgres),
        pytest.param("dump", marks=pytest.mark.postgres),
    ]
)
async def released(request, home, tmp_path, monkeypatch):
    """Put the release's data in place. Give the columns that it had, and its rows."""
    unpack(tmp_path / "original")
    with closing(sqlite3.connect(tmp_path / "original/state.db")) as original:
        names = "SELECT group_concat('\"' || name || '\"') FROM pragma_table_info(?)"
        columns = {table: original.execute(names, [table]).fetchone()[0] for table in TABLES}
        rows = read_tables(original.execute, columns)

    if request.param == "backup":
        assert (await threadkeep("restore", RELEASED / "backup.tar.gz")).code == 0
    else:
        unpack(home.path)
    if request.param in ("moved", "dump"):
        url = request.getfixturevalue("postgres").new_database()
        if request.param == "moved":
            moved = await threadkeep("move", url)
            assert "The counts agree" in moved.out, moved.err
        else:
            import psycopg

            with psycopg.connect(url) as link:
                link.execute(gzip.decompress((RELEASED / "postgres.sql.gz").read_bytes()))
        home.database.unlink()
        monkeypatch.setenv("THREADKEEP_DATABASE_URL", url)
        if request.param == "dump":
            rows = read_tables(lambda sql: query(home, sql), columns)
    return columns, rows


@pytest.fixture
def start(released, home, model):
    """Open the gateway, some seconds after the release stopped."""
    assert home.load().settings.compression.in_place is False
    model.window = 8_000

    def open_later(seconds=60, **sections):
        config = configure(home, model, "anthropic", compression={"in_place": False}, **sections)
        return open_desk(config, FakeClock(STOPPED_AT + seconds))

    return open_later


async def catch_up(desk, home):
    """Wait until what the release left undone has been answered and sent."""
    await until(lambda: query(home, "SELECT id FROM inbox WHERE done = 0") == [])
    await until(lambda: desk.sent and query(home, "SELECT id FROM outbox") == [])


async def test_every_row_is_still_there(released, home):
    columns, rows = released
    assert "Boiler #2" in (await threadkeep("sessions")).out
    assert all(rows.values())
    assert read_tables(lambda sql: query(home, sql), columns) == rows


async def test_usage_shows_what_the_release_recorded_and_adds_to_it(start, home):
    def expected():
        [(dollars,)] = query(home, "SELECT sum(dollars) FROM usage WHERE conversation_id = 1")
        return f"Cost: ${dollars:.4f} at list prices\n"

    async with start() as desk:
        await catch_up(desk, home)
        before = await desk.ask("/usage", "tree")
        assert "in 15 calls" in before and expected() in before
        await desk.ask("Back again.", "tree")
        after = await desk.ask("/usage", "tree")
        assert after != before and expected() in after
    assert query(home, "SELECT count(*) FROM usage WHERE price_source IS NULL") == [(33,)]


async def test_unfinished_work_is_finished_once(start, home, model):
    model.script = ["The list is begun."]
    async with start() as desk:
        await catch_up(desk, home)
    assert sorted(desk.sent) == ["The list is begun.", "This reply was never sent."]
    [turn] = model.turns
    assert turn.text.count("Start a shopping list.") == 1 and "list.txt" in turn.text

    async with start(2 * DAY) as desk:
        await catch_up(desk, home)
    assert [text.partition(" (")[0] for text in desk.sent] == ["⏰ Tea"]


async def test_the_chat_goes_on_where_it_stood(start, home, model):
    last_request = [
        tuple(block) for block in json.loads((RELEASED / "last_request.json").read_text())
    ]
    async with start() as desk:
        await catch_up(desk, home)
        assert await desk.ask("Back again.", "main") == "re: Back again."
        seen = [block for block in model.turns[-1].prefix if block[0] in ("user", "assistant")]
        assert seen[: len(last_request)] == last_request
        for standing in ("Be brief.", "Mend the boiler.", "Ada lives in Leeds."):
            assert standing in model.turns[-1].text

        assert "ZX-4471" in await desk.ask("/search boiler code", "main")
        assert "ZX-4471" not in await desk.ask("/search boiler code", "tree")
        assert "Be brief." in await desk.ask("/pins", "main")
        assert "Ada lives in Leeds." in await desk.ask("/memory", "main")
        assert "CET: ⏰ Tea" in await desk.ask("/reminders", "main")
        assert "Grace (member)" in await desk.ask("/pair", "main")
        model.script = [call("read_file", path="plan.txt")]
        await desk.ask("What was the plan?", "main")
        assert "Bleed the radiators." in model.turns[-1].last.text

        await desk.compact_times(1, "main")
    assert "The valve is blue." in model.summaries[0].text
    assert query(
        home, "SELECT title FROM sessions WHERE compactions = 2 AND end_reason IS NULL"
    ) == [("Boiler #3",)]
    assert model.refused == []


async def test_its_compaction_can_be_undone(start, home, model):
    async with start(model_settings={"context_length": 32_000}) as desk:
        model.window = 32_000
        await catch_up(desk, home)
        assert "is undone" in await desk.ask("/uncompress", "main")
        await desk.ask("And now?", "main")
    seen = model.turns[-1].text
    assert f"mark1 {prose(500, 1)}" in seen and "That is all for today." in seen
    assert "The valve is blue." not in seen and model.refused == []


async def test_the_lossless_engine_reads_its_tree(start, home, model):
    async with start(context={"engine": "lcm"}) as desk:
        await catch_up(desk, home)
        model.script = [call("lcm_expand", node_id=1)]
        await desk.ask("What came first?", "tree")
    assert f"mark0 {prose(500, 0)}" in model.turns[-1].last.text


async def test_every_piece_of_a_sessions_state_is_read_and_saved_again(start, home):
    def read_state():
        [(state,)] = query(home, "SELECT state FROM sessions WHERE conversation_id = 3")
        return parsed(state)

    before = read_state()
    assert set(before) == {"meter", "guard", "rhythm", "route", "progress"}
    async with start() as desk:
        await catch_up(desk, home)
        await desk.ask("/title Kept", "state")
    assert query(home, "SELECT title FROM sessions WHERE conversation_id = 3") == [("Kept",)]
    after = read_state()
    for piece, values in before.items():
        assert after[piece].items() >= values.items()
