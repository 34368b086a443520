"""`threadkeep backup` and `threadkeep restore`."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent.errors import ThreadkeepError
from gateway.config.home import Home
from gateway.ops import backups

_URL_VARIABLE = "THREADKEEP_DATABASE_URL"
_NEEDS_DUMP = (
    "It has not restored a PostgreSQL database. If you use one, restore the dump that belongs to "
    "this backup before you start. With any other database, files may go to the wrong people."
)


def back_up(file: str | None) -> None:
    """Save the home to a file, or under a dated name in a folder."""
    home = Home.find()
    target = _choose_target(file or ".")
    with _cleaning_up_on_sigterm():
        left_out = backups.back_up(home, target)
    print(f"Saved {target}. It holds your keys, so keep it private.")
    if left_out:
        print("It does not hold these:")
    for each in left_out:
        print(f"  {each.name!r}: {each.reason}")  # A name may hold any character.
    if _uses_postgres(home):
        print("It does not hold the PostgreSQL database. Back that up now, with pg_dump.")


def restore(file: Path) -> None:
    """Restore a backup, unless the daemon or the terminal chat is using the home."""
    home = Home.find()
    with home.lock_for("run"), home.lock_for("chat"), _cleaning_up_on_sigterm():
        restored = backups.restore(home, file)
    aside = restored.aside
    print(f"Restored into {home.path}." + (f" What was there is in {aside}." if aside else ""))
    if restored.dropped_links:
        print("These links pointed outside the backup, and were dropped:")
    for name in restored.dropped_links:
        print(f"  {name!r}")
    if not restored.has_database or _uses_postgres(home):
        print(_NEEDS_DUMP)


def _choose_target(typed: str) -> Path:
    """The archive's path. A name that ends in a slash is a folder, which is made if need be."""
    path = Path(typed)
    if typed.endswith("/"):
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ThreadkeepError(f"The folder {path} cannot be made: {error.strerror}.") from error
    if path.is_dir():
        return path / f"threadkeep-{time.strftime('%Y%m%d-%H%M%S')}.tar.gz"
    return path


def _uses_postgres(home: Home) -> bool:
    return bool(home.read_config().get("database")) or _URL_VARIABLE in os.environ | home.read_env()


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Have SIGTERM unwind the stack as Ctrl-C does, so that no scratch copy is left behind."""
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)
