"""Adding folders that are in use to a tar archive. What cannot be read is left out, and named.

A failure to write the archive is an `OSError`. A failure to read never is.
"""

import os
import stat
import tarfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

MAX_DEPTH = 100  # Unpacking takes time that grows with the cube of the depth.
MAX_NAME_BYTES = 3_000  # A path has at most 4,096, with the home that it is restored to.


@dataclass(frozen=True)
class LeftOut:
    """A file or folder that is missing from the archive, or is not whole there."""

    name: str
    reason: str


class _Unsaved(Exception):
    """Its text says why."""


def add_trees(
    archive: tarfile.TarFile, home: Path, names: Iterable[str], skip: Path
) -> list[LeftOut]:
    """Add those of these files and folders that exist, with all that is in them but `skip`.

    One of `names` may be a link to its real place. Any link inside is saved as a link.
    """
    skip = skip.resolve()
    present = [name for name in names if os.path.lexists(home / name)]
    pending = [(Path(os.path.realpath(home / name)), name) for name in reversed(present)]
    left_out = []
    while pending:
        path, name = pending.pop()
        try:
            inner = [] if path == skip else _add(archive, path, name)
        except _Unsaved as reason:
            left_out.append(LeftOut(name, str(reason)))
        else:
            pending += [(path / each, f"{name}/{each}") for each in sorted(inner, reverse=True)]
    return left_out


def _add(archive: tarfile.TarFile, path: Path, name: str) -> list[str]:
    """Add one file, link or folder. Return the names of what a folder holds."""
    if name.count("/") > MAX_DEPTH:
        raise _Unsaved(f"it is more than {MAX_DEPTH} folders deep")
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        raise _Unsaved(f"its path is longer than {MAX_NAME_BYTES:,} bytes")
    with ExitStack() as stack:
        try:
            mode = path.lstat().st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
                raise _Unsaved("it is a socket, a pipe or a device")
            inner = [each.name for each in path.iterdir()] if stat.S_ISDIR(mode) else []
            file = stack.enter_context(_open(path)) if stat.S_ISREG(mode) else None
            member = archive.gettarinfo(path, name, file)
        except OSError as error:
            raise _Unsaved(f"it cannot be read ({error.strerror})") from error
        content = _Padded(file) if file else None
        archive.addfile(member, content)
    if content and not content.is_whole:
        raise _Unsaved("it could not be read to its end, so its copy ends in zeros")
    return inner


def _open(path: Path) -> BinaryIO:
    """Open a file, without following or waiting if a link or a pipe has just taken its place."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    return open(path, "rb", opener=lambda name, usual: os.open(name, usual | flags))


class _Padded:
    """A file that never ends early, since its size is in the archive already."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.is_whole = True

    def read(self, size: int = -1, /) -> bytes:
        try:
            data = self._file.read(size) if self.is_whole else b""
        except OSError:
            data = b""
        if len(data) < size:
            self.is_whole = False
        return data.ljust(size, b"\0")
