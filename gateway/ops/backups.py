"""A home directory as one archive, and back."""

import shutil
import tarfile
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

from agent.errors import ThreadkeepError
from gateway.config.home import Home
from gateway.store.db.copying import copy_database, damage_in

# A ChatGPT login is left out: its token works once, so an old copy would be of no use.
_FILES = ("config.yaml", ".env", "workspaces", "plugins", "engine-data", "plugin-data")
_DATABASE = "state.db"


def back_up(home: Home, target: Path) -> None:
    if target.exists():
        raise ThreadkeepError(f"{target} exists already. Choose another name.")
    if not any((home.path / name).exists() for name in (_DATABASE, *_FILES)):
        raise ThreadkeepError(f"{home.path} holds nothing to back up. Check THREADKEEP_HOME.")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            (draft := Path(scratch, "backup")).touch(mode=0o600)
            with tarfile.open(draft, "w:gz", compresslevel=3) as archive:
                if home.database.exists():
                    copy_database(home.database, copy := Path(scratch, _DATABASE))
                    _require_sound(copy, home.database)
                    archive.add(copy, _DATABASE)
                for name in _FILES:
                    _add(archive, (home.path / name).resolve(), name)
            draft.rename(target)
    except OSError as error:
        raise ThreadkeepError(f"{target} cannot be written: {error.strerror}.") from error


def _add(archive: tarfile.TarFile, path: Path, name: str) -> None:
    """A file may vanish meanwhile, since the agent is still at work."""
    with suppress(FileNotFoundError):
        if path.is_symlink() or path.is_file() or path.is_dir():
            archive.add(path, name, recursive=False)
        for inner in sorted(path.iterdir()) if path.is_dir() and not path.is_symlink() else []:
            _add(archive, inner, f"{name}/{inner.name}")


def restore(home: Home, source: Path) -> Path | None:
    """Nothing is replaced until the backup has proved sound. Return where the old files went."""
    if not hasattr(tarfile, "data_filter"):
        raise ThreadkeepError(f"This needs Python 3.11.4. Or unpack it with tar into {home.path}.")
    with tempfile.TemporaryDirectory(dir=home.path) as scratch:
        try:
            with tarfile.open(source) as archive:
                archive.extractall(scratch, filter=_harmless)
        except (OSError, tarfile.TarError, EOFError, zlib.error) as error:
            raise ThreadkeepError(f"{source} is not a whole backup: {error}.") from error
        if not (found := [name for name in (_DATABASE, *_FILES) if Path(scratch, name).exists()]):
            raise ThreadkeepError(f"{source} was not made by `threadkeep backup`.")
        if _DATABASE in found:
            _require_sound(Path(scratch, _DATABASE), source)
        journals = [f"{_DATABASE}-wal", f"{_DATABASE}-shm"] if _DATABASE in found else []
        old = [path for name in (*found, *journals) if (path := home.path / name).exists()]
        aside = (
            Path(tempfile.mkdtemp(prefix=f"replaced-{time.strftime('%Y%m%d')}-", dir=home.path))
            if old
            else None
        )
        for path in old:
            shutil.move(path, str(aside))
        for name in found:
            Path(scratch, name).rename(home.path / name)
    return aside


def _harmless(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """A workspace may hold links to anywhere, as a virtual environment does. Those are left out."""
    try:
        return tarfile.data_filter(member, folder)
    except (tarfile.AbsoluteLinkError, tarfile.LinkOutsideDestinationError):
        return None


def _require_sound(database: Path, origin: Path) -> None:
    if damage := damage_in(database):
        raise ThreadkeepError(
            f"The database in {origin} is damaged ({damage}). Use an older backup."
        )
