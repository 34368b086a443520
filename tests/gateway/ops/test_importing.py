"""`threadkeep import hermes`. The `importing` benchmark does this with the real Hermes Agent."""

import json
import sqlite3
from contextlib import closing

import pytest

from gateway.config.home import Home
from tests.fakes.telegram import TOKEN, USER
from tests.support import configure, daemon, query, threadkeep

TABLES = """
CREATE TABLE sessions (id, parent_session_id, end_reason, title, started_at, ended_at, source, chat_id);
CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, timestamp,
    tool_calls, tool_call_id, tool_name, active DEFAULT 1, compacted DEFAULT 0);
"""
CALL = json.dumps([{"id": "c1", "function": {"name": "terminal", "arguments": "{}"}}])
PARTS = "\0json:" + json.dumps([{"type": "text", "text": "this one"}, {"type": "image_url"}])


def add(theirs, table, **row):
    with closing(sqlite3.connect(theirs.database)) as database, database:
        marks = ", ".join("?" * len(row))
        database.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()]
        )


def said(theirs, session, role, content, at, **more):
    add(theirs, "messages", session_id=session, role=role, content=content, timestamp=at, **more)


@pytest.fixture
def theirs(tmp_path):
    """A session that was rotated once, and then compacted in place."""
    (theirs := Home(tmp_path / "hermes")).create()
    with closing(sqlite3.connect(theirs.database)) as database:
        database.executescript(TABLES)
    chat = {"source": "telegram", "chat_id": str(USER)}
    add(theirs, "sessions", id="old", started_at=1, ended_at=5, end_reason="compression", **chat)
    add(theirs, "sessions", id="new", started_at=5, parent_session_id="old", title="Boiler", **chat)
    said(theirs, "old", "user", "the boiler code is ZX-4471", 2)
    said(theirs, "old", "assistant", "Noted.", 3)
    said(theirs, "new", "user", "the gate is green", 6, active=0, compacted=1)
    said(theirs, "new", "user", PARTS, 7, active=0, compacted=1)
    said(theirs, "new", "assistant", "[CONTEXT COMPACTION] Their gist.", 8)
    said(theirs, "new", "assistant", "Noted.", 8.000001)  # Copies, with a new time and the old.
    said(theirs, "new", "user", PARTS, 7)
    said(theirs, "new", "assistant", None, 9, tool_calls=CALL)
    said(theirs, "new", "tool", "42 files", 10, tool_call_id="c1", tool_name="terminal")
    said(theirs, "new", "assistant", "There are 42.", 11)
    said(theirs, "new", "user", "the gate is green", 11.5, active=0, compacted=1)  # Said again.
    return theirs


async def test_lineage_and_archive_come_over_once(either_database, home, theirs):
    async def imported():
        return (await threadkeep("import", "hermes", theirs.path)).out

    before = theirs.database.read_bytes()
    assert "Added 2 sessions and 8 messages." in await imported()
    assert "Added 0 sessions and 0 messages." in await imported()
    assert theirs.database.read_bytes() == before
    assert query(home, "SELECT parent_session_id, title FROM sessions WHERE id = 'new'") == [
        ("old", "Boiler")
    ]
    assert (await threadkeep("sessions", "search", "this one")).out.count("this one") == 1
    assert "ZX-4471" in (await threadkeep("sessions", "search", "boiler")).out


async def test_the_model_sees_the_chat_where_it_stood(home, model, telegram, theirs):
    await threadkeep("import", "hermes", theirs.path)
    configure(home, model, "anthropic", telegram)
    async with daemon(home):
        await telegram.ask("hello")
    seen = model.turns[0].text
    assert all(part in seen for part in ("Their gist.", "this one", "There are 42."))
    assert "green" not in seen and model.refused == []

    view = query(home, "SELECT id FROM messages WHERE active")
    said(theirs, "new", "user", "said there afterwards", 12)
    assert "0 sessions and 1 message." in (await threadkeep("import", "hermes", theirs.path)).out
    assert query(home, "SELECT id FROM messages WHERE active") == view


async def test_settings_come_over_without_replacing_ours(home, theirs):
    home.config_file.write_text("compression: {threshold: 0.7}")
    settings = "model: my-model\r\ncompression: {threshold: 0.4, in_place: false, target_ratio: 9}"
    theirs.config_file.write_text(settings, encoding="utf-8-sig")
    (theirs.path / ".env").write_text(f'export TELEGRAM_BOT_TOKEN="{TOKEN}"\r\nOTHER_KEY=1\r\n')
    ran, ours = await threadkeep("import", "hermes", theirs.path), home.load().settings
    assert (ours.model.default, ours.compression.threshold) == ("my-model", 0.7)
    assert not ours.compression.in_place and home.read_env() == {"TELEGRAM_BOT_TOKEN": TOKEN}
    assert "Left out" in ran.out and "target_ratio" in ran.out and TOKEN not in ran.out


async def test_a_wrong_folder_or_database_is_named(theirs):
    assert "no home of Hermes" in (await threadkeep("import", "hermes", theirs.path / "x")).err
    theirs.database.write_bytes(b"spoilt" * 1_000)
    assert "cannot be read" in (await threadkeep("import", "hermes", theirs.path)).err
