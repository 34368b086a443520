"""A backup saves all that it can of awkward folders, and names what it leaves out."""

import os
import pwd
import shutil
import signal
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from agent.errors import ThreadkeepError
from gateway.cli.backups import back_up, restore
from gateway.config.home import Home
from gateway.ops import backups
from gateway.runtime.folders import remove_folder
from tests.support import query


@contextmanager
def unprivileged():
    """A folder, and no right to pass over a file's mode as root has."""
    user = os.geteuid()
    os.seteuid(user or pwd.getpwnam("nobody").pw_uid)
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    finally:
        os.seteuid(user)


def furnish(home):
    home.create()
    (workspace := home.workspace(1)).mkdir(parents=True)
    (workspace / "z-plan.txt").write_text("the plan")
    return workspace


def restored(archive):
    """The workspace that the archive gives a new home, whose own path is long."""
    (home := Home(archive.parent / ("new" * 80))).create()
    backups.restore(home, archive)
    assert (home.workspace(1) / "z-plan.txt").read_text() == "the plan"
    return home.workspace(1)


def test_what_cannot_be_read_is_named_and_the_rest_is_saved(monkeypatch, capsys):
    with unprivileged() as folder:
        monkeypatch.setenv("THREADKEEP_HOME", str(folder / "home"))
        workspace = furnish(Home.find())
        (workspace / "closed\x1b.txt").touch(mode=0)
        (workspace / "shut").mkdir(mode=0)
        os.mkfifo(workspace / "pipe")
        back_up(f"{folder}/saved.tar.gz")
        assert [each.name for each in restored(folder / "saved.tar.gz").iterdir()] == ["z-plan.txt"]
    assert capsys.readouterr().out.splitlines()[2:] == [
        r"  'workspaces/1/closed\x1b.txt': it cannot be read (Permission denied)",
        "  'workspaces/1/pipe': it is a socket, a pipe or a device",
        "  'workspaces/1/shut': it cannot be read (Permission denied)",
    ]


@pytest.mark.parametrize(
    ("name", "depth", "reason"), [("d", 1_100, "100 folders deep"), ("d" * 99, 39, "3,000 bytes")]
)
def test_nested_folders_are_saved_as_far_as_they_can_be_restored(
    home, tmp_path, name, depth, reason
):
    folder = workspace = furnish(home)
    for _ in range(depth):
        (folder := folder / name).mkdir()
    (workspace / name / "near.txt").write_text("near")
    try:
        [left_out] = backups.back_up(home, tmp_path / "saved.tar.gz")
    finally:
        remove_folder(workspace)  # It is too deep for pytest's own clean-up.
    assert left_out.name.startswith(f"workspaces/1/{name}/") and reason in left_out.reason
    assert (restored(tmp_path / "saved.tar.gz") / name / "near.txt").read_text() == "near"


def test_files_that_shrink_or_vanish_meanwhile_spoil_no_other(home, tmp_path, monkeypatch):
    workspace = furnish(home)
    (workspace / "a.log").write_text("long" * 100)
    (workspace / "build").mkdir()
    add = tarfile.TarFile.addfile

    def change_first(archive, member, content=None):
        if member.name.endswith("a.log"):
            (workspace / "a.log").write_text("short")
            shutil.rmtree(workspace / "build")
        add(archive, member, content)

    monkeypatch.setattr(tarfile.TarFile, "addfile", change_first)
    left_out = backups.back_up(home, tmp_path / "saved.tar.gz")
    assert [each.name for each in left_out] == ["workspaces/1/a.log", "workspaces/1/build"]
    assert (restored(tmp_path / "saved.tar.gz") / "a.log").read_text().startswith("short")


def test_a_backup_into_a_workspace_does_not_hold_itself(home, tmp_path):
    workspace = furnish(home)
    assert backups.back_up(home, workspace / "saved.tar.gz") == []
    archive = (workspace / "saved.tar.gz").rename(tmp_path / "saved.tar.gz")
    assert [each.name for each in restored(archive).iterdir()] == ["z-plan.txt"]


@pytest.mark.parametrize("has_database", [True, False], ids=["sqlite", "dumped apart"])
def test_a_restore_leaves_nothing_that_was_made_after_the_backup(
    home, tmp_path, capsys, has_database
):
    home.write_config({})
    if has_database:
        query(home, "CREATE TABLE earlier (id)")
    backups.back_up(home, tmp_path / "saved.tar.gz")
    query(home, "CREATE TABLE later (id)")
    furnish(home)
    home.engine_storage(1).mkdir(parents=True)
    restore(tmp_path / "saved.tar.gz")
    assert not home.workspace(1).exists() and not home.engine_storage(1).exists()
    assert home.database.exists() == has_database
    assert ("restore the dump" in capsys.readouterr().out) != has_database
    [aside] = home.path.glob("replaced-*")
    assert (aside / "workspaces/1/z-plan.txt").exists() and (aside / "state.db").exists()


def test_the_database_knows_a_conversation_that_began_during_the_backup(
    home, tmp_path, monkeypatch
):
    home.create()
    query(home, "CREATE TABLE conversations (id)")
    add_trees = backups.add_trees

    def begin_one_first(*arguments, **options):
        query(home, "INSERT INTO conversations VALUES (1)")
        furnish(home)
        return add_trees(*arguments, **options)

    monkeypatch.setattr(backups, "add_trees", begin_one_first)
    backups.back_up(home, tmp_path / "saved.tar.gz")
    new = Home(restored(tmp_path / "saved.tar.gz").parents[1])
    assert query(new, "SELECT id FROM conversations") == [(1,)]


def test_a_new_folder_is_made_and_dropped_links_are_named(home, tmp_path, capsys):
    (furnish(home) / "python").symlink_to(tmp_path / "python")
    back_up(f"{tmp_path}/new/")
    [archive] = (tmp_path / "new").iterdir()
    restore(archive)
    assert "were dropped:\n  'workspaces/1/python'\n" in capsys.readouterr().out


def test_a_missing_archive_is_called_that(home, tmp_path):
    with pytest.raises(ThreadkeepError, match="cannot be read: No such file"):
        restore(tmp_path / "missing.tar.gz")


def test_a_backup_that_is_terminated_leaves_no_copy(home, tmp_path, monkeypatch):
    async def terminate(_):
        assert callable(signal.getsignal(signal.SIGTERM))  # Or it would end the tests.
        signal.raise_signal(signal.SIGTERM)

    home.create()
    query(home, "CREATE TABLE messages (id)")
    monkeypatch.setattr(backups, "find_damage", terminate)
    with pytest.raises(SystemExit, match="143"):
        back_up(f"{tmp_path}/out/")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_folder_is_removed_whatever_its_modes():
    with unprivileged() as folder:
        (inner := folder / "workspace/read-only/shut").mkdir(parents=True)
        (inner / "note").touch(mode=0)
        for each, mode in [(inner, 0), (inner.parent, 0o500), (inner.parents[1], 0o500)]:
            each.chmod(mode)
        assert remove_folder(folder / "workspace") and not any(folder.iterdir())
