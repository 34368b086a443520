"""Copying and checking a live database. Only SQLite itself may touch its files."""

import sqlite3
from contextlib import closing
from pathlib import Path

from agent.errors import ThreadkeepError


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=30)


def copy_database(source: Path, target: Path) -> None:
    """One moment's state, however much is being written meanwhile."""
    target.unlink(missing_ok=True)
    target.touch(mode=0o600)
    try:
        with closing(read_only(source)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        target.unlink()
        raise ThreadkeepError(
            f"{source} could not be copied: {error}. Check the free space."
        ) from error


def damage_in(path: Path) -> str | None:
    """What is wrong with it, leaving the search index aside, since that can be built again."""
    tables = (
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'passage_index%'"
    )
    try:
        with closing(read_only(path)) as database:
            for (table,) in database.execute(tables).fetchall():
                verdict = database.execute(
                    "SELECT * FROM pragma_quick_check(?)", [table]
                ).fetchone()[0]
                if verdict != "ok":
                    return " ".join(verdict.split())[:200]
    except sqlite3.Error as error:
        return str(error)
    return None
