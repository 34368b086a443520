"""The real daemon, killed at random moments while people write to it."""

import asyncio
import random
import re
import time
from collections import Counter

from tests.benchmarks.common import Figure, scratch_home
from tests.fakes.models import FakeModel, call
from tests.fakes.server import until
from tests.fakes.telegram import FakeTelegram
from tests.support import configure, daemon, prose, query

USERS = [1, 2, 3, 4]


_SAID = """
SELECT role, content FROM messages WHERE original_id IS NULL AND content != ''
AND role IN ('user', 'assistant') AND origin IS NOT 'summary' ORDER BY session_id, id DESC
"""


def answered(home, delivered):
    """The messages whose turn's reply arrived. Those that steered one turn share its reply."""
    reply = None
    marks = set()
    for role, text in query(home, _SAID):
        if role == "assistant":
            reply = text
        elif reply in delivered:
            marks.add(text.split()[0])
    return marks


async def survive(home, model, telegram, kills, seed=0):
    async def respond(seen):
        """The latest message adds its number to a file, and is then answered."""
        read.update(marks := re.findall(r"\]\n(m\d+x)", seen.text))
        await asyncio.sleep(0.005)
        if seen.last.role == "result":
            return f"{marks[-1]} done"
        return call("edit_file", path="log", old="END", new=f"{marks[-1]}\nEND")

    chance = random.Random(seed)
    count = 0
    excusable = Counter()
    read = set()
    model.window = 16_000
    model.otherwise = respond
    configure(
        home,
        model,
        "anthropic",
        telegram,
        access={"telegram": {"allowed_users": USERS}},
        chat={"streaming": False},
    )
    for user in USERS:
        home.workspace(user).mkdir(parents=True)
        (home.workspace(user) / "log").write_text("END")

    def say():
        nonlocal count
        telegram.say(
            f"m{(count := count + 1)}x {prose(200, count)}", user=USERS[count % len(USERS)]
        )

    for life in range(1, kills + 1):
        telegram.poller = None
        async with daemon(home):
            await until(lambda: telegram.poller)
            # Some lives are long enough to load the tokenizer, so that kills meet compactions too.
            deadline = time.monotonic() + (
                chance.uniform(0, 0.5) if life % 4 else chance.uniform(2, 4)
            )
            while time.monotonic() < deadline:
                say()
                await asyncio.sleep(chance.uniform(0, 0.1))
            say()
            await asyncio.sleep(chance.uniform(0, 0.05))
        excusable.update(re.findall(r"m\d+x", str(query(home, "SELECT post FROM outbox"))))
        model.requests.clear()
    async with daemon(home):
        busy = "SELECT 1 FROM inbox WHERE NOT done UNION SELECT 1 FROM outbox"
        await until(lambda: not telegram.pending and not query(home, busy), 120)

    answers = Counter(re.findall(r"m\d+x", " ".join(telegram.texts)))
    effects = Counter(
        line for file in home.path.glob("workspaces/*/log") for line in file.read_text().split()
    )
    return {
        "messages": count,
        "unanswered": count - len(read & answered(home, set(telegram.texts))),
        "compactions": len(query(home, "SELECT 1 FROM compactions")),
        "side effects repeated": sum(times > 1 for line, times in effects.items() if line != "END"),
        "files damaged": len(USERS) - effects["END"],
        "replies doubled at a kill": sum(times > 1 for times in answers.values()),
        "doubled otherwise": sum(times > 1 + excusable[mark] for mark, times in answers.items()),
        "requests refused": len(model.refused),
        "faults in the database": len(query(home, "PRAGMA integrity_check"))
        - 1
        + len(query(home, "PRAGMA foreign_key_check")),
    }


def is_sound(found):
    return not any(
        count
        for name, count in found.items()
        if name not in ("messages", "compactions", "replies doubled at a kill")
    )


async def run(data):
    async with scratch_home() as home, FakeModel() as model, FakeTelegram() as telegram:
        found = await survive(home, model, telegram, 300)
    value = ", ".join(f"{count} {name}" for name, count in found.items())
    return [Figure("300 kills", value, "nothing lost or repeated", is_sound(found))]
