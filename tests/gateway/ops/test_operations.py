"""`threadkeep doctor`, `backup`, `restore` and `sessions`."""

import asyncio
import json
import tarfile

import pytest

from agent.errors import ThreadkeepError
from gateway.config.home import Home
from gateway.ops import backups
from tests.fakes.models import KEY
from tests.fakes.server import until
from tests.support import configure, daemon, open_desk, query, threadkeep


@pytest.fixture
async def used(home, model):
    async with open_desk(configure(home, model)) as desk:
        for text in ("/title Boiler", "the boiler code is ZX-4471", "/new", "tea or coffee?"):
            await desk.ask(text)


async def test_backups_and_doctor_beside_a_busy_daemon_then_a_kill_and_a_restore(
    home, model, telegram, tmp_path
):
    async def chatter():
        for n in range(10_000):
            await telegram.ask(f"note {n}")

    configure(home, model, telegram=telegram, limits={"messages_per_hour": 10**6})
    (file := home.workspace(1) / "plan.txt").parent.mkdir(parents=True)
    file.write_text("the plan")
    async with daemon(home):
        await telegram.ask("before the backup")
        busy = asyncio.create_task(chatter())
        saved, examined, refused = await asyncio.gather(
            threadkeep("backup", archive := tmp_path / "saved.tar.gz"),
            threadkeep("doctor"),
            threadkeep("restore", archive),
        )
        await until(lambda: len(telegram.sent) > 5)
        busy.cancel()
    assert (saved.code, examined.code) == (0, 0) and "is using" in refused.err
    for part in ("Settings", "Telegram token", "Model and window", "Database", "Search index"):
        assert f"✓ {part}" in examined.out
    assert query(home, "PRAGMA integrity_check") == [("ok",)]
    assert archive.stat().st_mode & 0o777 == 0o600

    file.write_text("spoilt")
    home.database.write_bytes(b"spoilt" * 1_000)
    assert (await threadkeep("restore", archive)).code == 0
    assert file.read_text() == "the plan" and list(home.path.glob("replaced-*/state.db"))
    async with open_desk(home.load()):
        assert query(home, "SELECT content FROM messages WHERE id = 2") == [("before the backup",)]


@pytest.mark.parametrize("fault", ["cut short", "foreign", "damaged"])
async def test_a_bad_backup_replaces_nothing(home, used, tmp_path, fault):
    archive = tmp_path / "saved.tar.gz"
    await asyncio.to_thread(backups.back_up, home, archive)
    if fault == "cut short":
        archive.write_bytes(archive.read_bytes()[:-200])
    else:
        with tarfile.open(archive, "w") as other:
            other.add(home.config_file, "state.db" if fault == "damaged" else "photo.jpg")
    before = home.database.read_bytes()
    with pytest.raises(ThreadkeepError, match=r"saved\.tar\.gz"):
        await asyncio.to_thread(backups.restore, home, archive)
    assert home.database.read_bytes() == before


async def test_a_backup_moves_to_a_new_home_and_overwrites_no_file(home, used, tmp_path):
    archive = tmp_path / "saved.tar.gz"
    await asyncio.to_thread(backups.back_up, home, archive)
    with pytest.raises(ThreadkeepError, match="exists already"):
        await asyncio.to_thread(backups.back_up, home, archive)
    (new := Home(tmp_path / "new #1? 50%")).create()
    await asyncio.to_thread(backups.restore, new, archive)
    async with open_desk(new.load()) as desk:
        assert "ZX-4471" in await desk.ask("/search boiler code")


async def test_doctor_names_each_cure(home, model, telegram, used):
    configure(home, model, telegram=telegram, access={"telegram": {"token": "1:" + "x" * 35}})
    model.keys.clear()
    home.database.write_bytes(b"spoilt" * 1_000)
    ran = await threadkeep("doctor")
    failed = dict(line[2:].split(": ", 1) for line in ran.out.splitlines() if line[0] == "✗")
    assert ran.code == 1 and KEY not in ran.out
    assert "BotFather" in failed["Telegram token"] and "key" in failed["Model and window"]
    assert "threadkeep restore" in failed["Database"]


async def test_doctor_rebuilds_a_damaged_index(home, used):
    query(home, "UPDATE passage_index_data SET block = x'ffffffff'")
    assert "has been rebuilt" in (await threadkeep("doctor")).out
    assert "ZX-4471" in (await threadkeep("sessions", "search", "boiler", "code?")).out


async def test_sessions_are_listed_shown_and_exported(used):
    listed, shown, exported, unknown = await asyncio.gather(
        threadkeep("sessions"),
        threadkeep("sessions", "show", "boiler"),
        threadkeep("sessions", "export"),
        threadkeep("sessions", "show", "garden"),
    )
    assert ["Boiler" in line for line in listed.out.splitlines()].count(True) == 1
    assert "ZX-4471" in shown.out and "coffee" not in shown.out
    assert {json.loads(line)["role"] for line in exported.out.splitlines()} == {"user", "assistant"}
    assert unknown.code == 1 and "No session matches" in unknown.err and "Boiler" in unknown.err
