"""Replacing a file so that no crash leaves half of it."""

import os
import secrets
import shutil
from pathlib import Path


def write_atomically(file: Path, data: bytes, *, private: bool = False) -> None:
    """Write a temporary file beside `file`, flush it to the disk, and rename it over `file`.

    A private file is its owner's alone (mode 0600) from the first byte. Any other keeps the mode
    that it had. A symbolic link is replaced, so resolve the path first to write through it.
    """
    temporary = file.with_name(f".{secrets.token_hex(8)}.new")
    temporary.touch(mode=0o600 if private else 0o666, exist_ok=False)
    try:
        with temporary.open("wb") as opened:
            opened.write(data)
            opened.flush()
            os.fsync(opened.fileno())
        if not private and file.exists():
            shutil.copymode(file, temporary)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)
