"""Keeping room on the disk, so that a workspace's files never stop the database from writing."""

import errno
import os
import shutil
from pathlib import Path

_RESERVE_BYTES = 100_000_000


def require_room(folder: Path, size: int) -> None:
    """Raise the error of a full disk if `size` more bytes in `folder` would use up the reserve.

    The reserve is 100 MB, or a tenth of a disk that is too small for that.
    """
    disk = shutil.disk_usage(folder)
    reserve = min(_RESERVE_BYTES, disk.total // 10)
    if disk.total and disk.free - size < reserve:  # Some network file systems report no size.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
