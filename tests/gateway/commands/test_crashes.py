"""Wherever a command is cut short, it ends up with the effect and the reply of one run."""

import asyncio
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count

import pytest

from gateway.commands.table import COMMANDS
from gateway.delivery.sender import Delivery
from gateway.envelopes import Chat, Incoming, Post
from gateway.run import Gateway
from gateway.store import approvals, people, reminders, standing
from tests.kills import Fuse
from tests.support import configure, open_desk, prose, query

ADA = Incoming(Chat("console", "a"), "the command", "1", "Ada", "", 0)
BO = Incoming(Chat("telegram", "2"), "", "2", "Bo", "", 0)

# For each command that takes an argument, one that makes it change something.
ARGUMENTS = {
    "compress": "the boiler",
    "model": "other",
    "reasoning": "low",
    "title": "Boiler",
    "search": "boiler",
    "resume": "1",
    "pin": "Be kind.",
    "unpin": "1",
    "goal": "Ship it",
    "forget": "1",
    "persona": "A coach.",
    "timezone": "UTC",
    "reminders": "cancel 1",
    "approve": "{question}",
    "deny": "{question}",
    "terminal": "off",
    "export": "json",
    "erase": "",  # A confirmed one has many steps, and tests of its own.
    "link": "{link}",
    "claim": "{claim}",
    "pair": "{pair}",
    "unpair": "Cy",
}
STATE = [
    "SELECT role, content, active, extra LIKE '%undone%' FROM messages ORDER BY id",
    "SELECT conversation_id, title, end_reason, compactions FROM sessions ORDER BY rowid",
    "SELECT id, model, reasoning_effort FROM conversations",
    "SELECT * FROM chats",
    "SELECT undone_at IS NULL FROM compactions",
    "SELECT kind, text FROM standing ORDER BY kind, text",
    "SELECT * FROM people",
    "SELECT kind, identity FROM codes ORDER BY kind",
    "SELECT granted FROM approvals",
    "SELECT id FROM reminders",
    "SELECT count(*) FROM inbox WHERE done = 0",
    "SELECT chat_id, post FROM outbox ORDER BY id",
]


async def furnish(desk, home):
    """Give each command at least two things to act on, and return the codes that some need."""
    await desk.ask("an earlier session")
    await desk.ask("/new")
    for part in range(3):
        for n in range(3):
            await desk.ask(f"boiler {part} {n} {prose(400, n)}")
        if part < 2:
            assert "Compacted" in await desk.ask("/compress")

    database, now = desk.gateway.services.database, desk.clock.now()
    session = (await desk.gateway.conversations.get(1)).transcript.session
    for kind in ("pin", "fact"):
        await standing.change(database, session, kind, add=["one", "two"])
    for _ in range(2):
        await reminders.add(database, 1, reminders.Reminder(ADA, now + 10**6, "UTC"))
    await people.save(database, "telegram:3", role="member", name="Cy")
    (home.workspace(1) / "notes").mkdir(parents=True)
    codes = {k: await people.issue(database, k, BO, now, 600) for k in ("link", "claim", "pair")}
    question = await approvals.ask(database, 1, "", ADA, now + 600, Post)
    query(home, "DELETE FROM outbox")
    return codes | {"question": question.code}


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def state_of(home):
    files = sorted(map(str, home.workspace(1).parent.rglob("notes")))
    dump = repr([files, *(query(home, sql) for sql in STATE)])
    return re.sub(r"linked-\w+|/erase \w+", "(random)", dump)


@pytest.mark.timeout(300)
async def test_every_command_is_cut_at_every_write(home, model, monkeypatch, tmp_path):
    model.windows["other"] = 100_000
    compression = {"protect_last_n": 2, "background": False}
    config = configure(home, model, compression=compression, memory={"facts": False})
    fuse = Fuse(monkeypatch)

    async with open_desk(config) as desk:
        codes = await furnish(desk, home)
        monkeypatch.setattr(Delivery, "wake", lambda *_: None)  # Replies stay in the outbox.
        copy_database(home.database, tmp_path / "before.db")

        async def start_and_receive(message):
            gateway = Gateway(desk.gateway.services)  # It has nothing in memory.
            with suppress(asyncio.CancelledError):
                await gateway.intake.receive(message)
            await gateway.dispatcher.resume()
            await gateway.intake.idle()

        async def outcome(message, writes):
            copy_database(tmp_path / "before.db", home.database)
            shutil.rmtree(home.workspace(1).parent)
            (home.workspace(1) / "notes").mkdir(parents=True)
            fuse.left, fuse.has_blown = writes, False
            await start_and_receive(message)
            fuse.left = None
            if fuse.has_blown:
                await start_and_receive(message)  # A platform repeats what it is unsure of.
            return state_of(home)

        for name, command in COMMANDS.items():
            argument = ARGUMENTS[name].format(**codes) if command.argument else ""
            message = replace(ADA, text=f"/{name} {argument}")
            outcomes = []
            for writes in count(1):
                outcomes.append(await outcome(message, writes))
                if not fuse.has_blown:
                    break
            assert set(outcomes) == {outcomes[-1]}, name
            [(reply,)] = query(home, "SELECT post ->> 'text' FROM outbox WHERE chat_id = 'a'")
            assert name == "stop" or not re.match("⚠️|Nothing|There is no|That code", reply), name
