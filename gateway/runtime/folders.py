"""Deleting a folder that a model has filled, however it is nested and whatever its modes."""

import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path


def remove_folder(root: Path) -> bool:
    """Delete all that can be, and say whether the folder is gone. No link is followed. This blocks.

    Each inner folder is moved to the top before it is emptied, so no path grows too long.
    """
    if root.is_symlink():
        return False
    with suppress(OSError):
        root.chmod(stat.S_IRWXU)
    pending = [root]
    while pending:
        folder = pending.pop()
        with suppress(OSError):
            pending += _empty(folder, root)
            folder.rmdir()
    with suppress(OSError):
        root.rmdir()
    return not os.path.lexists(root)


def _empty(folder: Path, root: Path) -> list[Path]:
    """Delete a folder's files. Move its folders into `root`, and return their new paths."""
    moved = []
    for path in list(folder.iterdir()):
        with suppress(OSError):
            if stat.S_ISDIR(path.lstat().st_mode):
                path.chmod(stat.S_IRWXU)
                moved.append(path.rename(root / uuid.uuid4().hex))
            else:
                path.unlink()
    return moved
