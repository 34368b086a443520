"""How these files were made. It runs only in a checkout of commit 8b30184: see README.md."""

import asyncio
import gzip
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from gateway.config.home import Home
from gateway.store import people
from gateway.store.transcript import StoredTranscript
from tests.fakes.models import SUMMARY, FakeModel, call
from tests.fakes.server import FakeClock, until
from tests.postgres import postgres_server
from tests.support import SYSTEM, configure, open_desk, threadkeep

OUT = Path(sys.argv[1]).absolute()
STATE = {
    "meter": {"tokens": 1_234, "window": 7_900},
    "guard": {"futile": 1, "tokens": 2_345, "failures": 2, "retry_at": 1_900_000_000.0},
    "rhythm": {"ttl": "1h", "advantage": 345.5, "warm_until": 1_800_003_000.0},
    "route": {
        "fallback": "spare",
        "fallback_until": 1_900_000_000.0,
        "compaction_refused": True,
        "codex_thread": "thread-1",
        "codex_has": 3,
        "codex_boundary": 2,
        "codex_needs_rules": True,
    },
    "progress": {
        "steps": 3,
        "seen": [11, 12],
        "repeats": 1,
        "compactions": 1,
        "last_call": 7,
        "in_a_row": 1,
    },
}


async def forever(*_):
    await asyncio.Event().wait()


async def fill(home):
    """Return the messages of the last request in the chat `main`."""
    home.create()
    clock = FakeClock()
    async with FakeModel(8_000, clock) as model:
        model.summary = f"{SUMMARY}\nThe valve is blue."
        async with open_desk(
            configure(home, model, "anthropic", context={"engine": "lcm"}), clock
        ) as desk:
            await desk.compact_times(1, chat="tree")

        model.facts = "## New Facts\n- Ada lives in Leeds."
        config = configure(home, model, "anthropic", compression={"in_place": False})
        async with open_desk(config, clock) as desk:
            for text in (
                "/title Boiler",
                "/pin Be brief.",
                "/goal Mend the boiler.",
                "/timezone Berlin",
            ):
                await desk.ask(text, "main")
            model.script = [call("write_file", path="plan.txt", content="Bleed the radiators.")]
            await desk.ask("Write down the plan.", "main")
            model.script = [call("remind", text="Tea", in_minutes=24 * 60)]
            await desk.ask("Remind me of tea tomorrow.", "main")
            await desk.ask("The boiler code is ZX-4471.", "main")
            await desk.compact_times(1, "main")
            await desk.ask("That is all for today.", "main")
            last = model.turns[-1]

            storage = desk.host.services.storage
            await people.save(storage.database, "telegram:77", role="member", name="Grace")
            await desk.ask("Hello.", "state")
            transcript = await StoredTranscript.open(storage, 3, SYSTEM)
            for piece, values in STATE.items():
                vars(getattr(transcript.state, piece)).update(values)
            await transcript.save_state()

            stuck = []
            desk.send = lambda *_: stuck.append("send") or forever()
            model.script = ["This reply was never sent."]
            await desk.post("Are you there?", "unsent")
            await until(lambda: "send" in stuck)
            model.script = [
                call("write_file", path="list.txt", content="Milk."),
                lambda seen: stuck.append("turn") or forever(),
            ]
            await desk.post("Start a shopping list.", "waiting")
            await until(lambda: "turn" in stuck)
    home.config_file.write_text(
        home.config_file.read_text().replace(model.url, "http://127.0.0.1:1")
    )
    return [block for block in last.prefix if block[0] in ("user", "assistant")]


async def main(scratch):
    os.environ["THREADKEEP_HOME"] = str(scratch / "sqlite")
    home = Home.find()
    request = await fill(home)
    (OUT / "last_request.json").write_text(json.dumps(request, indent=1) + "\n")
    with tarfile.open(OUT / "home.tar.gz", "w:gz") as archive:
        for path in sorted(home.path.iterdir()):
            archive.add(path, path.name)
    (OUT / "backup.tar.gz").unlink(missing_ok=True)
    assert (await threadkeep("backup", OUT / "backup.tar.gz")).code == 0

    with postgres_server() as server:
        url = server.new_database()
        os.environ["THREADKEEP_DATABASE_URL"] = url
        assert await fill(Home(scratch / "postgres")) == request
        dump = await asyncio.to_thread(
            subprocess.check_output, ["pg_dump", "--inserts", "--no-owner", url]
        )
    plain_sql = [
        line
        for line in dump.splitlines(True)
        if not line.startswith((b"\\restrict", b"\\unrestrict"))
    ]
    (OUT / "postgres.sql.gz").write_bytes(gzip.compress(b"".join(plain_sql)))


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(Path(folder)))
