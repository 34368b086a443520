"""A home directory as one archive, and back."""

import asyncio
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agent.errors import ThreadkeepError
from gateway.config.home import Home
from gateway.ops.archiving import LeftOut, add_trees
from gateway.store.db.copying import copy_database, find_damage

# What is saved beside the database. A ChatGPT login is left out: its token works once, so an old
# copy would be of no use.
_FILES = ("config.yaml", ".env", "workspaces", "plugins", "engine-data", "plugin-data")
_DATABASE = "state.db"
_DATABASE_FILES = (_DATABASE, f"{_DATABASE}-wal", f"{_DATABASE}-shm")


@dataclass(frozen=True)
class Restored:
    """What a restore has done."""

    aside: Path | None  # The folder that the replaced files went to.
    dropped_links: list[str]
    has_database: bool


def back_up(home: Home, target: Path) -> list[LeftOut]:
    """Write a home, which may be in use, to a private archive. This blocks.

    Return what could not be saved.
    """
    if target.exists():
        raise ThreadkeepError(f"{target} exists already. Choose another name.")
    if not any((home.path / name).exists() for name in (_DATABASE, *_FILES)):
        raise ThreadkeepError(f"{home.path} holds nothing to back up. Check THREADKEEP_HOME.")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            unfinished = Path(scratch, "backup")
            unfinished.touch(mode=0o600)
            with tarfile.open(unfinished, "w:gz", compresslevel=3) as archive:
                left_out = add_trees(archive, home.path, _FILES, skip=Path(scratch))
                # The database is last, so that it knows every conversation whose files are saved.
                if home.database.exists():
                    copy = Path(scratch, _DATABASE)
                    asyncio.run(copy_database(home.database, copy))
                    _require_sound(copy, home.database)
                    archive.add(copy, _DATABASE)
            unfinished.rename(target)
    except OSError as error:
        raise ThreadkeepError(f"{target} cannot be written: {error.strerror}.") from error
    return left_out


def restore(home: Home, source: Path) -> Restored:
    """Unpack a backup into a home, in place of everything that a backup can hold.

    What this one lacks is moved aside too. Folders are named by conversation id, and an older
    database gives those ids out again, so a folder that stayed would go to someone else.

    Nothing is replaced until the backup has proved sound. This blocks.
    """
    if not hasattr(tarfile, "data_filter"):
        raise ThreadkeepError(f"This needs Python 3.11.4. Or unpack it with tar into {home.path}.")
    with tempfile.TemporaryDirectory(dir=home.path) as scratch:
        dropped_links = _unpack(source, scratch)
        found = [name for name in (_DATABASE, *_FILES) if Path(scratch, name).exists()]
        if not found:
            raise ThreadkeepError(f"{source} was not made by `threadkeep backup`.")
        if _DATABASE in found:
            _require_sound(Path(scratch, _DATABASE), source)
        aside = _move_aside(home, [*_FILES, *_DATABASE_FILES])
        for name in found:
            Path(scratch, name).rename(home.path / name)
    return Restored(aside, dropped_links, has_database=_DATABASE in found)


def _unpack(source: Path, folder: str) -> list[str]:
    """Unpack an archive, and return the names of the links that were dropped."""
    try:
        file = source.open("rb")
    except OSError as error:
        raise ThreadkeepError(f"{source} cannot be read: {error.strerror}.") from error
    dropped: list[str] = []
    try:
        with file, tarfile.open(fileobj=file) as archive:
            archive.extractall(folder, filter=partial(_filter_member, dropped))
    except (OSError, tarfile.TarError, EOFError, zlib.error) as error:
        raise ThreadkeepError(f"{source} is not a whole backup: {error}.") from error
    return dropped


def _move_aside(home: Home, names: list[str]) -> Path | None:
    """Move those of these files that exist into a new folder, and return that."""
    existing = [home.path / name for name in names if os.path.lexists(home.path / name)]
    if not existing:
        return None
    folder = tempfile.mkdtemp(prefix=f"replaced-{time.strftime('%Y%m%d')}-", dir=home.path)
    for path in existing:
        shutil.move(path, folder)
    return Path(folder)


def _filter_member(
    dropped: list[str], member: tarfile.TarInfo, folder: str
) -> tarfile.TarInfo | None:
    """Apply tarfile's `data` filter, but skip a link that leads outside instead of failing.

    A workspace may hold links to anywhere, as a virtual environment does.
    """
    try:
        return tarfile.data_filter(member, folder)
    except (tarfile.AbsoluteLinkError, tarfile.LinkOutsideDestinationError):
        dropped.append(member.name)
        return None


def _require_sound(database: Path, origin: Path) -> None:
    if damage := asyncio.run(find_damage(database)):
        raise ThreadkeepError(
            f"The database in {origin} is damaged ({damage}). Use an older backup."
        )
