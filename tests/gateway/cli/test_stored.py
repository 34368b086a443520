"""The commands that work on the database."""

import sys

import pytest

from agent.errors import ThreadkeepError
from gateway.cli.stored import open_beside_daemon
from gateway.store.db import migrate
from gateway.store.db.database import open_database
from gateway.store.retiring import LEADER_LOCK
from tests.support import configure, execute, free_port, query, threadkeep

INTERRUPTED_TWICE = """
import signal
from gateway.cli.stored import with_database

async def action(config, database):
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
try:
    with_database(action, create=True)
except KeyboardInterrupt:
    print("interrupted")
"""


async def test_a_second_ctrl_c_prints_no_traceback(home):
    ended = await execute(sys.executable, "-c", INTERRUPTED_TWICE)
    assert (ended.out, ended.err) == ("interrupted\n", "")


@pytest.mark.parametrize("command", ["queue", "chat", "doctor"])
async def test_no_command_upgrades_the_database_under_a_daemon(home, model, database, command):
    configure(home, model)
    query(home, "UPDATE alembic_version SET version_num = '0002'")
    with home.lock_for("run"):
        ran = await threadkeep(command)
    assert ran.code and "Restart the daemon" in ran.out + ran.err
    assert query(home, "SELECT * FROM alembic_version") == [("0002",)]


async def test_a_command_upgrades_a_file_that_no_daemon_holds(database, home, monkeypatch):
    upgrades = []
    monkeypatch.setattr(migrate, "REVISION", "9999")
    monkeypatch.setattr(migrate, "upgrade", upgrades.append)
    async with open_beside_daemon(home.load()):
        assert len(upgrades) == 1


@pytest.mark.postgres
async def test_on_postgresql_a_command_upgrades_only_while_no_gateway_is_active(
    home, postgres, monkeypatch
):
    import psycopg

    monkeypatch.setenv("THREADKEEP_DATABASE_URL", url := postgres.new_database())
    upgrades = []
    async with open_beside_daemon(home.load()):
        monkeypatch.setattr(migrate, "REVISION", "9999")
        monkeypatch.setattr(migrate, "upgrade", upgrades.append)
    with psycopg.connect(url) as gateway:
        gateway.execute("SELECT pg_advisory_xact_lock(%s)", [LEADER_LOCK])
        with pytest.raises(ThreadkeepError, match="Restart the daemon"):
            async with open_beside_daemon(home.load()):
                pass
    assert upgrades == []
    async with open_beside_daemon(home.load()):
        assert len(upgrades) == 1


@pytest.mark.postgres
async def test_a_server_that_is_down_is_reported_in_whole_sentences():
    with pytest.raises(ThreadkeepError, match=r"connections\? Check `database.url`"):
        async with open_database(f"postgresql://127.0.0.1:{free_port()}/none"):
            pass


async def test_pairing_works_before_there_is_a_database(home):
    listed = await threadkeep("pairing")
    assert (listed.code, listed.err) == (0, "")
    home.database.unlink()
    assert "expired" in (await threadkeep("pairing", "approve", "ABCD")).err


async def test_a_mistyped_home_is_not_created(tmp_path):
    ran = await threadkeep("queue", THREADKEEP_HOME=str(tmp_path / "typo"))
    assert ran.code and "Check THREADKEEP_HOME" in ran.err and not (tmp_path / "typo").exists()
