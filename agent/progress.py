"""How long work shows whoever watches it that it is getting further."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Progress:
    """When some work last got further, by the wall clock. None until it has."""

    at: float | None = None


_watched: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def watch_progress() -> Iterator[Progress]:
    """Watch the block's work, and that of the tasks that it starts."""
    progress = Progress()
    token = _watched.set(progress)
    try:
        yield progress
    finally:
        _watched.reset(token)


def note_progress() -> None:
    """Say that the current work has got further. This costs next to nothing."""
    if progress := _watched.get():
        progress.at = time.time()
