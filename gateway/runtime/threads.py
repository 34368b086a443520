"""Settings that keep one chat's work in a thread from delaying the other chats."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

# How long a busy thread may keep the GIL from one that waits. A turn waits for it about a hundred
# times, so Python's 5 ms would add half a second.
_SWITCH_SECONDS = 0.0005
_MAX_THREADS = 32  # Python allows six on two cores, which one turn's tool calls can fill.


def share_fairly() -> None:
    """Apply them to this process and its running event loop."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
