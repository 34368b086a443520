"""Having the C library give large blocks of memory back to the system."""

import sys
from contextlib import suppress

_M_TRIM_THRESHOLD = -1  # From <malloc.h>.
_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 2**21


def return_large_blocks() -> None:
    """Fix the size from which glibc maps a block by itself, and unmaps it when it is freed.

    By default that size grows to 32 MB. Each thread that has handled a file then keeps its memory.
    """
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
            mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)
