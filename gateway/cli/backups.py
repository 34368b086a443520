"""`threadkeep backup` and `threadkeep restore`."""

import os
import time
from pathlib import Path

from gateway.config.home import Home
from gateway.ops import backups

_URL_VARIABLE = "THREADKEEP_DATABASE_URL"


def back_up(file: Path | None) -> None:
    """Save the home to a file, or under a dated name in a folder."""
    home = Home.find()
    target = file or Path()
    if target.is_dir():
        target /= f"threadkeep-{time.strftime('%Y%m%d-%H%M%S')}.tar.gz"
    left_out = backups.back_up(home, target)
    print(f"Saved {target}. It holds your keys, so keep it private.")
    if left_out:
        print("It does not hold these:")
    for each in left_out:
        print(f"  {each.name!r}: {each.reason}")  # A name may hold any character.
    if home.read_config().get("database") or _URL_VARIABLE in os.environ | home.read_env():
        print("It does not hold the PostgreSQL database. Back that up with pg_dump.")


def restore(file: Path) -> None:
    """Restore a backup, unless the daemon or the terminal chat is using the home."""
    home = Home.find()
    with home.lock_for("run"), home.lock_for("chat"):
        aside = backups.restore(home, file)
    print(f"Restored into {home.path}." + (f" What was there is in {aside}." if aside else ""))
