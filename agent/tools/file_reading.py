"""Reading one file, up to a limit on its size. Bounded processes import this, so it is light."""

import os
import stat
from pathlib import Path

from agent.errors import ThreadkeepError

_MAX_READ_BYTES = 20_000_000


def read_bytes(file: Path, max_bytes: int = _MAX_READ_BYTES) -> bytes:
    """The content of a regular file. Anything else, such as a pipe, is refused without a wait."""
    with open(file, "rb", opener=_open_without_waiting) as opened:
        status = os.fstat(opened.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise ThreadkeepError(f"{file.name} is not a file.")
        if status.st_size > max_bytes:
            raise ThreadkeepError(f"{file.name} is larger than {max_bytes // 10**6} MB.")
        return opened.read(status.st_size)  # It may still be growing.


def read_text(file: Path) -> str:
    data = read_bytes(file)
    if b"\0" in data[:8_192]:
        raise ThreadkeepError(f"{file.name} is not a text file.")
    return data.decode("utf-8-sig", errors="replace")


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # Windows has no such flag.
