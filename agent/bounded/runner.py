"""Calling a function in a process of its own, with limits on memory and time.

Four processes run at once, and one of those places is always left to quick work:

    a small process ──► done
      │ still running after a few seconds ──► it goes on as one of the two slow calls,
      │                                       or starts again when one of them has ended
      ▼ out of memory
    it starts again in the one large process

Each owner has one call under way at a time, and the queues are first come, first served. So owners
take turns, however many calls one of them makes.

A process is no sandbox: it can read what we can. Only Linux enforces the limit on memory.
"""

import asyncio
import logging
import os
import pickle
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import TypeVar, cast
from weakref import WeakValueDictionary

from agent.bounded.child import Outcome
from agent.errors import ThreadkeepError

log = logging.getLogger(__name__)

T = TypeVar("T")

_PROCESSES = 4
_SLOW_PROCESSES = 2
_QUICK_SECONDS = 3
_SMALL_BYTES = 130_000_000
_LARGE_BYTES = 420_000_000
_MAX_RESULT_BYTES = 64_000_000
_CHUNK_BYTES = 2**16

_START = "from agent.bounded.child import main; main()"
# What Python needs to start, and to spell file names as we do. No other variable is passed on.
_INHERITED_VARIABLES = (
    *("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE"),
    *("PYTHONHOME", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
)


class ProcessError(ThreadkeepError):
    """A bounded call met a limit, crashed, or could not start."""


async def run_bounded(call: Callable[[], T], *, owner: Hashable, seconds: float, cure: str) -> T:
    """Return `call()`, computed in a new process. Cancelling kills the process.

    `call` is a `partial` of a module's function. It may run again, so it has no side effects.
    Its module is imported on both sides: keep that light, and import libraries in the function.
    `owner` is whom the work is for, such as a conversation. `seconds` does not count the wait.

    A `ThreadkeepError` from the call is raised here with the same text. Any other failure is a
    `ProcessError`, which names the cause and then the `cure`.
    """
    queues = _queues(asyncio.get_running_loop())
    try:
        async with queues.owners.setdefault(owner, asyncio.Lock()):
            ending, value = await _run_small(call, seconds, queues)
            if ending not in ("returned", "refused"):  # The rest may all be for lack of memory.
                async with queues.large, queues.processes:
                    ending, value = await _run_process(call, _LARGE_BYTES, seconds)
    except TimeoutError:
        raise ProcessError(f"It takes over {seconds:g} seconds to read. {cure}") from None
    except OSError as error:
        log.warning("A process could not be started: %s.", error.strerror)
        raise ProcessError(
            f"The server could not start a process for it ({error.strerror}). Try again later."
        ) from error

    match ending:
        case "returned":
            return cast(T, value)
        case "refused" | "damaged":
            raise ThreadkeepError(value)
        case "out of memory":
            raise ProcessError(f"It needs too much memory to read. {cure}")
        case "crashed":
            log.warning("A bounded process crashed: %s.", value)
            raise ProcessError(f"Reading it crashed ({value}), so it may be damaged. {cure}")


class _Queues:
    """Where calls wait: first for their owner's turn, then for a process."""

    def __init__(self) -> None:
        self.owners: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self.processes = asyncio.Semaphore(_PROCESSES)
        self.slow = asyncio.Semaphore(_SLOW_PROCESSES)
        self.large = asyncio.Semaphore(1)


@lru_cache(maxsize=1)
def _queues(loop: asyncio.AbstractEventLoop) -> _Queues:
    """The queues for this event loop. Locks cannot be carried over from an earlier one."""
    return _Queues()


async def _run_small(call: Callable[[], object], seconds: float, queues: _Queues) -> Outcome:
    """Make the call in a small process, which it keeps for long only as one of the slow calls."""
    async with queues.processes:
        running = asyncio.create_task(_run_process(call, _SMALL_BYTES, seconds))
        try:
            await asyncio.wait([running], timeout=_QUICK_SECONDS)
            if running.done():
                return running.result()
            if not queues.slow.locked():
                async with queues.slow:
                    return await running
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
    async with queues.slow, queues.processes:
        return await _run_process(call, _SMALL_BYTES, seconds)


async def _run_process(call: Callable[[], object], memory: int, seconds: float) -> Outcome:
    """Make the call in one process, which is gone when this returns or raises."""
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-c", _START, str(memory), str(seconds)),
        env=inherited | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,  # Libraries quote what they cannot parse.
        process_group=0,  # Ctrl-C is for us alone.
    )
    assert process.stdin and process.stdout
    try:
        async with asyncio.timeout(seconds):
            await _send(call, process.stdin)  # The pipe stays open, to show that we are alive.
            answer = bytearray()
            while chunk := await process.stdout.read(_CHUNK_BYTES):
                answer += chunk
                if len(answer) > _MAX_RESULT_BYTES:
                    return "out of memory", None
            if code := await process.wait():
                return "crashed", f"exit code {code}"
        return cast(Outcome, pickle.loads(answer))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.stdout.read()  # A process counts as running until its pipes are drained.
        await process.wait()


async def _send(call: Callable[[], object], pipe: asyncio.StreamWriter) -> None:
    """Write the pickled call in chunks, so that its large arguments are never copied whole."""
    pieces: list[bytes] = []
    pickle.dump(call, SimpleNamespace(write=pieces.append))
    with suppress(ConnectionError):  # The process has died, and its exit code will say so.
        for piece in pieces:
            for start in range(0, len(piece), _CHUNK_BYTES):
                pipe.write(piece[start : start + _CHUNK_BYTES])
                await pipe.drain()
