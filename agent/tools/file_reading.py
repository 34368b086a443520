"""Reading one file, up to a limit on its size. Bounded processes import this, so it is light."""

import codecs
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from agent.errors import ThreadkeepError

_MAX_READ_BYTES = 20_000_000
_CHUNK_BYTES = 2**16


def read_bytes(file: Path, max_bytes: int = _MAX_READ_BYTES) -> bytes:
    with _open_regular(file, max_bytes) as (opened, size):
        return opened.read(size)


def read_text_chunks(file: Path, errors: str = "replace") -> Iterator[str]:
    """Yield a UTF-8 file's text in pieces. Decoding it whole would hold up every other thread."""
    with _open_regular(file, _MAX_READ_BYTES) as (opened, size):
        if b"\0" in opened.read(8_192):
            raise ThreadkeepError(f"{file.name} is not a text file.")
        opened.seek(0)
        chunks = (opened.read(_CHUNK_BYTES) for _ in range(0, size, _CHUNK_BYTES))
        yield from codecs.iterdecode(chunks, "utf-8-sig", errors)


@contextmanager
def _open_regular(file: Path, max_bytes: int) -> Iterator[tuple[BinaryIO, int]]:
    """A regular file, and its size now: it may be growing. A pipe is refused without a wait."""
    with open(file, "rb", opener=_open_without_waiting) as opened:
        status = os.fstat(opened.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise ThreadkeepError(f"{file.name} is not a file.")
        if status.st_size > max_bytes:
            raise ThreadkeepError(f"{file.name} is larger than {max_bytes // 10**6} MB.")
        yield opened, status.st_size


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # Windows has no such flag.
