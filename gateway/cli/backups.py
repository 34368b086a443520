"""`threadkeep backup` and `threadkeep restore`."""

import os
import time
from pathlib import Path

from gateway.config.home import Home
from gateway.ops import backups


def back_up(file: Path | None) -> None:
    file = file or Path()
    target = file / f"threadkeep-{time.strftime('%Y%m%d-%H%M%S')}.tar.gz" if file.is_dir() else file
    backups.back_up(Home.find(), target)
    print(f"Saved {target}. It holds your keys, so keep it private.")
    if (
        Home.find().read_config().get("database")
        or "THREADKEEP_DATABASE_URL" in os.environ | Home.find().read_env()
    ):
        print("It does not hold the PostgreSQL database. Back that up with pg_dump.")


def restore(file: Path) -> None:
    home = Home.find()
    with home.used_by("run"), home.used_by("chat"):
        aside = backups.restore(home, file)
    print(f"Restored into {home.path}." + (f" What was there is in {aside}." if aside else ""))
