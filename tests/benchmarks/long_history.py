"""How much a command in a very long conversation delays another chat, and what memory it adds."""

import re
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass

from gateway.envelopes import Chat, Incoming
from gateway.store import people
from gateway.store.db.database import open_database
from tests.benchmarks import isolation
from tests.benchmarks.awkward_inputs import AWKWARD, OTHERS
from tests.benchmarks.big_home import add_history
from tests.benchmarks.common import Figure, scratch_home
from tests.benchmarks.isolation import CONTEXT_MESSAGES, MAX_DELAY
from tests.fakes.server import until

STORED = 500_000
MAX_ADDED_MEGABYTES = 100
TIMEOUT = 1_800
WINDOW = 4_000_000
PRIVATE = Chat("telegram", str(AWKWARD))
GROUP = Chat("telegram", "-100")
OTHER_COMMANDS = [
    *("/status", "/context", "/usage", "/search ticket7", "/sessions", "/memory", "/title Long"),
    *("/pin Be brief.", "/unpin 1", "/undo", "/retry", "/model default", "/reasoning low"),
    *("/new", "/resume 1", "/compress", "/uncompress"),
]


@dataclass
class Scenes:
    """What the awkward chat does. Each scene ends with the work that it leaves in the background."""

    home: object
    link_code: str = ""

    def count(self, rows):
        with closing(sqlite3.connect(self.home.database)) as database:
            return database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

    async def index_work(self):
        cursors = "cursors WHERE name = 'index' OR name LIKE 'handover:%'"
        await until(lambda: not self.count(cursors), TIMEOUT, pause=0.5)

    async def export(self, telegram, model):
        assert (await telegram.command("/export json")).startswith("file ")  # The larger format.
        await until(lambda: "-last." in telegram.texts_for_awkward[-1], TIMEOUT)

    async def erase(self, telegram, model):
        [confirmation] = re.findall(r"/erase \w+", await telegram.command("/erase"))
        assert (await telegram.command(confirmation, TIMEOUT)).endswith("is still there.")
        await self.index_work()
        assert not self.count(f"messages WHERE extra ->> 'sender' = 'telegram:{AWKWARD}'")

    async def link(self, telegram, model):
        assert "Linked" in await telegram.command(f"/link {self.link_code}")
        await self.index_work()
        assert "ticket7" in await telegram.command("/search ticket7")


async def play_on_copy(original, name):
    """Play one of `Scenes` to a new daemon, on a copy of a home."""
    async with scratch_home() as home:
        shutil.copy(original.database, home.database)
        elsewhere = Incoming(Chat("discord", "1"), "", "1", "Ada", "", 0)
        async with open_database(home.database) as database:
            code = await people.issue(database, "link", elsewhere, time.time(), TIMEOUT)
        return await isolation.play(getattr(Scenes(home, code), name), home, TIMEOUT)


async def play_other_commands(home):
    """Yield each command and its outcome, with a long context on top of the history."""
    with closing(sqlite3.connect(home.database)) as database, database:
        latest = f"SELECT id FROM messages ORDER BY id DESC LIMIT {CONTEXT_MESSAGES}"
        database.execute(f"UPDATE messages SET active = 1, compacted = 0 WHERE id IN ({latest})")
    async with isolation.daemon(home, WINDOW) as (telegram, _, pid):
        await telegram.converse()
        for command in OTHER_COMMANDS:
            async with isolation.watching(telegram, pid) as outcome:
                reply = await telegram.command(command)
                assert not re.match("⚠️|Nothing|There is no", reply), (command, reply)
                outcome.recovered = True
            yield command, outcome


async def play_all():
    """Yield each scene's name and outcome."""
    async with scratch_home() as home:
        await add_history(home.database, PRIVATE, STORED)
        for name in ("export", "erase", "link"):
            yield f"/{name}", await play_on_copy(home, name)
        async for each in play_other_commands(home):
            yield each
    async with scratch_home() as home:
        await add_history(home.database, GROUP, STORED, senders=[AWKWARD, OTHERS[0]])
        yield "/erase from a group", await isolation.play(Scenes(home).erase, home, TIMEOUT)


async def run(data):
    outcomes = {name: outcome async for name, outcome in play_all()}
    worst = max(max(outcome.delays) for outcome in outcomes.values())
    stuck = sum(not outcome.recovered for outcome in outcomes.values())
    added = max(
        outcome.peak - outcome.before
        for name, outcome in outcomes.items()
        if name.startswith(("/export", "/erase"))
    )
    is_small = added < MAX_ADDED_MEGABYTES
    return [
        *(Figure(f"Beside {name}", str(outcome)) for name, outcome in outcomes.items()),
        Figure("Worst wait of the other chat", f"{worst:.3f} s", "under 0.25 s", worst < MAX_DELAY),
        Figure("Chats stuck", f"{stuck} of {len(outcomes)}", "none", not stuck),
        Figure("Added by /export or /erase", f"{added:.0f} MB", "under 100 MB", is_small),
    ]
