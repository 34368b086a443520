"""The inside of a bounded process: it limits itself, makes one call, and exits.

The call arrives pickled on standard input, and its outcome leaves pickled on standard output.
This module is loaded for every call, so it imports little.
"""

import faulthandler
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from agent.errors import ThreadkeepError

Outcome = tuple[Literal["returned", "refused", "damaged", "out of memory", "crashed"], object]

_PR_SET_PDEATHSIG = 1  # From <linux/prctl.h>.
_NICENESS = 5
_GRACE_SECONDS = 5
_INTERPRETER_BYTES = 40_000_000  # Python, its threads' stacks and a library.

_memory_limit = sys.maxsize


class Damaged(ThreadkeepError):
    """A library could not read the input.

    Some report a lack of memory in the same way, so only the large process is believed.
    """


def require_memory(size: int) -> None:
    """Raise `MemoryError` unless this process may use `size` bytes for its data.

    Work that knows its size calls this first. It then moves to the large process at once, also
    where the system enforces no limit, and before a library can mistake the lack for damage.
    """
    if size + _INTERPRETER_BYTES > _memory_limit:
        raise MemoryError


def main() -> None:
    """Make the call. The arguments are the limits: bytes of memory, and seconds."""
    global _memory_limit
    # A shutdown signals every process. The parent lets its turns finish, and kills us if need be.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _memory_limit = int(sys.argv[1])
    _limit_resources(_memory_limit)
    # The parent keeps the time. This is for a parent that cannot, and needs no interpreter lock.
    faulthandler.dump_traceback_later(float(sys.argv[2]) + _GRACE_SECONDS, exit=True)

    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # What a library prints must not mix with the answer.
        call = pickle.load(sys.stdin.buffer)
        _exit_with_parent()
        pickle.dump(_attempt(call), answer)
    os._exit(0)


def _attempt(call: Callable[[], object]) -> Outcome:
    try:
        return "returned", call()
    except Damaged as error:
        if _is_from_lack_of_memory(error):
            return "out of memory", None
        return "damaged", str(error)
    except ThreadkeepError as error:
        return "refused", str(error)
    except MemoryError:
        return "out of memory", None
    except Exception as error:
        return "crashed", type(error).__name__  # Its text may quote the input.


def _is_from_lack_of_memory(error: BaseException | None) -> bool:
    while error and not isinstance(error, MemoryError):
        error = error.__context__
    return error is not None


def _limit_resources(memory: int) -> None:
    """Set what limits the system has, and yield to the parent for both CPU and memory."""
    if sys.platform == "win32":
        return
    import resource

    for kind, limit in [(resource.RLIMIT_DATA, memory), (resource.RLIMIT_CORE, 0)]:
        with suppress(ValueError, OSError):
            resource.setrlimit(kind, (limit, limit))
    with suppress(OSError):
        os.nice(_NICENESS)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123
        score.write("1000")


def _exit_with_parent() -> None:
    """Exit when standard input closes, as it does however the parent dies.

    A thread waits for that. Native code can keep threads from running, so Linux is also asked to
    kill us when the parent is gone.
    """
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
