"""/erase leaves nothing, works in batches, and goes on after a kill."""

import asyncio
import os
import re
import sqlite3
from contextlib import closing
from itertools import count, pairwise
from unittest.mock import AsyncMock

import pytest

from gateway.envelopes import Chat, Incoming, Post
from gateway.platforms.base import Undeliverable
from gateway.run import Gateway
from gateway.runtime.retries import GaveUp
from gateway.store import erasure, giving_up, inbox, outbox, people, set_aside
from gateway.store.db import batches
from gateway.store.db.schema import metadata
from gateway.store.search import index, remainders, repair
from tests.benchmarks.big_home import add_history
from tests.fakes.server import until
from tests.gateway.inbox.test_set_aside import retry_all
from tests.kills import Fuse
from tests.support import configure, open_desk, prose, query

pytestmark = pytest.mark.usefixtures("either_database")

SECRET = "zorblatt"
TRACE = "orblat"  # The full-text index may store a word without its first letters.
IN_GROUP = {"chat": "group", "private": False}
BO = {"sender": "2", "speaker": "Bo"}


@pytest.fixture
def config(home, model):
    model.otherwise = "ok"
    return configure(home, model, memory={"facts": False}, limits={"messages_per_hour": 10**6})


@pytest.fixture(params=["merged", "rebuilt"])
def either_purge(request, monkeypatch):
    """SQLite's index loses a few passages in a merge, and many by being built again."""
    if request.param == "rebuilt":
        monkeypatch.setattr(repair, "_MAX_PASSAGES_MERGED_AWAY", 0)


async def ask_to_erase(desk):
    return re.search(r"/erase \w+", await desk.ask("/erase"))[0]


def traces(home):
    """The tables and the files that still hold the secret."""
    tables = [*metadata.tables]
    if "THREADKEEP_DATABASE_URL" in os.environ:
        tables.append("passage_index")
    found = [name for name in tables if TRACE in repr(query(home, f"SELECT * FROM {name}"))]
    files = [file for file in home.path.rglob("*") if file.is_file()]
    return found + [file.name for file in files if TRACE.encode() in file.read_bytes()]


async def test_wherever_it_is_killed_the_next_start_finishes_it_and_says_so_once(
    home, config, monkeypatch, either_purge
):
    monkeypatch.setattr(batches, "MAX_ROWS", 3)
    fuse = Fuse(monkeypatch)
    async with open_desk(config) as desk:
        await desk.ask("lunch is at one", **IN_GROUP, **BO)
        for writes in count(1):
            await desk.ask(f"my word is {SECRET}")
            await desk.post(f"{SECRET} again", addressed=False, **IN_GROUP)
            (workspace := home.workspace(2)).mkdir(parents=True, exist_ok=True)
            (workspace / "note").write_text(SECRET)
            confirmation = await ask_to_erase(desk)
            assert {"messages", "note"} <= set(traces(home))
            desk.sent.clear()

            fuse.left, fuse.has_blown = writes, False
            await desk.post(confirmation)
            await desk.gateway.settle()
            fuse.left = None
            desk.gateway = Gateway(services := desk.gateway.services)  # It has nothing in memory.
            desk.host = desk.gateway.intake
            services.index.resume()
            await services.delivery.resume()
            await desk.gateway.dispatcher.resume()
            await desk.gateway.settle()

            assert traces(home) == []
            assert set(desk.sent) == {desk.sent[0]} and desk.sent[0].startswith("Erased.")
            assert query(home, "SELECT id FROM conversations ORDER BY id") == [(1,), (2,)]
            assert "at one" in await desk.ask("/search lunch", **IN_GROUP, **BO)
            if not fuse.has_blown:
                break
        assert await desk.gateway.services.index.check()
    assert writes > 10


async def test_other_chats_are_answered_between_its_batches_and_lose_nothing(
    home, config, monkeypatch, either_purge
):
    await add_history(config.database, Chat("console", "a"), 60, senders=["1"])
    await add_history(config.database, Chat("console", "group"), 60, senders=["1", "2"])
    monkeypatch.setattr(batches, "MAX_ROWS", 20)
    write = batches.write
    stored, writers = [], []

    async def chat_first(database, change):
        writers.append(asyncio.current_task())
        if writers[-1] is writers[0]:  # The erasure, and not the index's work in the background.
            stored.append(query(home, "SELECT count(*) FROM messages")[0][0])
            await desk.post(f"meanwhile{len(stored)}", **IN_GROUP, **BO)
            await desk.gateway.dispatcher._lanes.wait_for(2, 60)
        return await write(database, change)

    async with open_desk(config) as desk:
        confirmation = await ask_to_erase(desk)
        await desk.gateway.settle()
        with monkeypatch.context() as patch:
            patch.setattr(batches, "write", chat_first)
            await desk.ask(confirmation)
        await desk.gateway.settle()
        assert desk.sent.count("ok") == len(stored)
        assert 0 < max(a - b for a, b in pairwise(stored)) <= 20
        for word, is_kept in [("ticket0", False), ("ticket2", True), ("meanwhile1", True)]:
            found = await desk.ask(f"/search {word}", **IN_GROUP, **BO)
            assert ("Nothing" not in found) == is_kept, word
        assert await desk.gateway.services.index.check()
    erased = query(home, "SELECT count(*) FROM messages WHERE substr(content, 1, 7) = '[Erased'")
    assert erased == [(15,)]


async def test_what_is_set_aside_goes_too_and_that_of_others_stays(home, config):
    own, group = Chat("console", "a"), Chat("console", "group")
    items = [
        set_aside.Item("inbox", own, {"message": SECRET}, "console:1"),
        set_aside.Item("outbox", own, {"post": "export"}, data=SECRET.encode()),
        set_aside.Item("updates", group, {"text": SECRET}, "console:1"),
        set_aside.Item("updates", group, {"text": "lunch"}, "console:2"),
    ]
    async with open_desk(config) as desk:
        await desk.gateway.services.database.write(
            lambda sql: [set_aside.add(sql, item, GaveUp("it failed", 1)) for item in items]
        )
        await desk.ask(await ask_to_erase(desk))
        assert traces(home) == []
    assert query(home, "SELECT identity FROM set_aside") == [("console:2",)]


async def test_what_was_undone_or_compacted_goes_too(home, model):
    model.otherwise = "ok"
    compression = {"protect_last_n": 2, "background": False}
    config = configure(home, model, compression=compression, memory={"facts": False})
    async with open_desk(config) as desk:
        for where in ({}, IN_GROUP):
            for n in range(4):
                await desk.ask(f"{SECRET} {prose(400, n)}", **where)
            assert "Compacted" in await desk.ask("/compress", **where)
            await desk.ask(f"{SECRET} by mistake", **where)
            await desk.ask("/undo", **where)
        assert len(query(home, "SELECT id FROM messages WHERE extra ->> 'undone' IS NOT NULL")) == 4
        await desk.ask(await ask_to_erase(desk))
        assert traces(home) == []
        assert await desk.ask("still there?", **IN_GROUP, **BO) == "ok"


@pytest.mark.parametrize("where", [{}, IN_GROUP], ids=["private", "group"])
async def test_a_long_message_that_is_still_being_indexed_does_not_come_back(
    home, config, monkeypatch, where
):
    text = f"{prose(300)} {SECRET} " * 3
    monkeypatch.setattr(index, "_MAX_WORK", 1)
    monkeypatch.setattr(repair.IndexRepair, "resume", lambda self: None)
    async with open_desk(config) as desk:
        await desk.post(text, addressed=False, **where)
        await desk.gateway.settle()
        [(name,)] = query(home, "SELECT name FROM cursors WHERE substr(name, 1, 9) = 'unindexed'")
        await desk.ask(await ask_to_erase(desk))

        # The work in the background had read the text before the erasure.
        monkeypatch.setattr(remainders, "_load_text", lambda *_: text)
        message_id = int(name.removeprefix(index.REMAINDER))
        await remainders.finish(desk.gateway.services.database, message_id)
        assert query(home, "SELECT id FROM passages") == []
        assert traces(home) == []


@pytest.mark.parametrize("where", [{}, IN_GROUP], ids=["private", "group"])
async def test_facts_that_are_being_read_elsewhere_do_not_come_back(
    home, model, monkeypatch, where
):
    erased = asyncio.Event()

    async def read(seen):
        await erased.wait()
        return f"## New Facts\n- Ada's word is {SECRET}."

    model.facts, model.otherwise = read, "ok"
    async with open_desk(configure(home, model)) as desk:
        facts = desk.gateway.services.facts
        await desk.ask(f"my word is {SECRET}", **where)
        await desk.ask_at_once("/new", **where)
        await until(lambda: any(seen.is_for_facts for seen in model.requests))
        confirmation = re.search(r"/erase \w+", await desk.ask_at_once("/erase"))[0]
        with monkeypatch.context() as patch:
            patch.setattr(facts, "cancel", AsyncMock())  # As if another worker had the reading.
            assert "Erased" in await desk.ask_at_once(confirmation)
        erased.set()
        await facts.idle()
        assert traces(home) == []

        model.facts = "## New Facts\n- Ada has a cat."
        await desk.ask("I have a cat", **where)
        await desk.ask("/new", **where)
        assert "Ada has a cat." in await desk.ask("/memory", **where)


async def test_an_engines_files_from_before_a_link_go_too(home, config):
    elsewhere = Incoming(Chat("telegram", "1"), "", "1", "Ada", "", 0)
    async with open_desk(config) as desk:
        await desk.ask(f"my word is {SECRET}")
        home.engine_storage(1).mkdir(parents=True, exist_ok=True)
        (home.engine_storage(1) / "notes").write_text(SECRET)
        database = desk.gateway.services.database
        code = await people.issue(database, "link", elsewhere, desk.clock.now(), 600)
        assert "Linked" in await desk.ask(f"/link {code}")
        await desk.ask(await ask_to_erase(desk))
        assert traces(home) == []


async def test_one_that_was_given_up_hides_the_history_and_the_next_finishes_it(
    home, config, monkeypatch
):
    async def fail(*_):
        raise RuntimeError

    async with open_desk(config) as desk:
        await desk.ask(f"my word is {SECRET}")
        with monkeypatch.context() as patch:
            patch.setattr(erasure, "carry_out", fail)
            notice = await desk.ask(await ask_to_erase(desk))
        assert "set it aside" in notice and "unfinished" in notice and "send /erase again" in notice
        assert "unfinished" in await desk.ask("/export")
        assert SECRET not in await desk.ask("/search my word")
        assert "Erased" in await desk.ask(await ask_to_erase(desk))
        assert traces(home) == []
        assert "Nothing has been said" in await desk.ask("/export")


async def test_a_link_is_refused_until_it_is_finished(home, config, monkeypatch):
    elsewhere = Incoming(Chat("telegram", "1"), "key", "1", "Ada", "", 0)
    async with open_desk(config) as desk:
        await desk.ask(f"my word is {SECRET}")
        with monkeypatch.context() as patch:
            patch.setattr(erasure, "carry_out", None)
            await desk.ask(await ask_to_erase(desk))
        database = desk.gateway.services.database
        code = await people.issue(database, "link", elsewhere, desk.clock.now(), 600)
        assert await desk.ask(f"/link {code}") == erasure.UNFINISHED
        assert "Erased" in await desk.ask(await ask_to_erase(desk))
        assert traces(home) == []
        assert "Linked" in await desk.ask(f"/link {code}")


async def test_one_that_was_given_up_is_finished_by_a_retry_after_its_code_has_expired(
    home, config, monkeypatch
):
    async with open_desk(config) as desk:
        await desk.ask(f"my word is {SECRET}")
        with monkeypatch.context() as patch:
            patch.setattr(erasure, "carry_out", None)
            assert "set it aside" in await desk.ask(await ask_to_erase(desk))
        desk.clock.time += 3_600
        await desk.ask("lunch is at one")
        [reply] = await retry_all(desk)
        assert reply.startswith("Erased.") and traces(home) == []
        assert "at one" in await desk.ask("/search lunch")


@pytest.mark.parametrize("is_refused", [False, True], ids=["sent", "refused"])
async def test_it_ends_only_once_an_unsent_export_has_left_the_outbox(
    home, config, monkeypatch, is_refused
):
    is_over, has_unsent = asyncio.Event(), outbox.has_unsent

    async def end_the_outage(*arguments):
        found = await has_unsent(*arguments)
        is_over.set()
        return found

    async def send_late(chat_id, part):
        await is_over.wait()
        if part.data and is_refused:
            raise Undeliverable("too large")
        await send(chat_id, part)

    async with open_desk(config) as desk:
        await desk.ask(f"my word is {SECRET}")
        confirmation = await ask_to_erase(desk)
        send = desk.send
        monkeypatch.setattr(desk, "send", send_late)
        monkeypatch.setattr(outbox, "has_unsent", end_the_outage)
        await desk.post("/export")
        await desk.post(confirmation)
        await until(lambda: desk.sent[-1].startswith("Erased."))
        assert traces(home) == [] and query(home, "SELECT id FROM set_aside") == []
        assert any(SECRET.encode() in (part.data or b"") for part in desk.parts) != is_refused


async def test_what_waits_in_a_linked_chat_goes_and_both_chats_are_told(home, config):
    elsewhere = Incoming(Chat("telegram", "1"), "key", "1", "Ada", SECRET, 0)
    async with open_desk(config) as desk:
        database = desk.gateway.services.database
        code = await people.issue(database, "link", elsewhere, desk.clock.now(), 600)
        await desk.ask(f"/link {code}")
        await inbox.accept(database, elsewhere, [Post(SECRET)])
        [being_sent] = await outbox.unsent(database, elsewhere.chat)
        assert "unlinks your chats" in await desk.ask("/erase")
        assert "no longer linked" in await desk.ask(await ask_to_erase(desk))

        failed = giving_up.FailedPart(being_sent.post, 1, 1)
        await giving_up.on_part(database, elsewhere.chat, being_sent, failed, GaveUp("no", 1), True)
        assert traces(home) == [] and query(home, "SELECT id FROM inbox WHERE done = 0") == []
        [notice] = await outbox.unsent(database, elsewhere.chat)
        assert "unlinked this chat" in notice.post.text


async def test_a_fired_reminder_behind_it_goes_and_a_typed_message_is_answered(home, config):
    async with open_desk(config) as desk:
        own = Chat("console", "a")
        waiting = [
            Incoming(own, "1", "1", "Ada", await ask_to_erase(desk), 0),
            Incoming(own, "2", "1", "Ada", SECRET, 0, scheduled="reminder"),
            Incoming(own, "3", "1", "Ada", "hello", 0),
        ]
        await desk.gateway.dispatcher.submit_all(waiting)
        await desk.gateway.settle()
        assert desk.sent[-2].startswith("Erased.") and desk.sent[-1] == "ok"
        assert traces(home) == []


async def test_the_reply_names_the_copies_that_upgrades_and_restores_have_kept(home, config):
    async with open_desk(config) as desk:
        assert "copy" not in await desk.ask(await ask_to_erase(desk))
        (home.path / "state.db.before-0003").touch()
        (home.path / "replaced-1").mkdir()
        assert "delete replaced-1, state.db.before-0003" in await desk.ask(await ask_to_erase(desk))


async def test_a_wrong_code_is_called_that_and_voids_no_other(config):
    async with open_desk(config) as desk:
        first = await ask_to_erase(desk)
        assert "wrong" not in await desk.ask("/erase")
        assert "code is wrong" in await desk.ask("/erase ABCD")
        assert "Erased" in await desk.ask(first)
        late = await ask_to_erase(desk)
        desk.clock.time += 301
        assert "expired" in await desk.ask(late) and late not in desk.sent[-1]


async def test_folders_go_however_deep_and_no_link_is_followed(home, config, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").touch()
    async with open_desk(config) as desk:
        confirmation = await ask_to_erase(desk)
        (folder := home.workspace(1)).mkdir(parents=True, exist_ok=True)
        (folder / "link").symlink_to(outside)
        for _ in range(1_100):
            (folder := folder / "d").mkdir()
        assert "could not" not in await desk.ask(confirmation)
    assert not home.workspace(1).exists() and (outside / "kept").exists()


async def test_the_reply_says_so_if_a_reader_keeps_copies_in_the_log(
    home, config, only_sqlite, monkeypatch
):
    monkeypatch.setattr("gateway.store.db.database._SCRUB_TRIES", 2)
    async with open_desk(config) as desk:
        await desk.ask(f"my word is {SECRET}")
        with closing(sqlite3.connect(home.database)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM messages").fetchall()
            assert "still has copies" in await desk.ask(await ask_to_erase(desk))
        assert "still has copies" not in await desk.ask(await ask_to_erase(desk))
        assert traces(home) == []
