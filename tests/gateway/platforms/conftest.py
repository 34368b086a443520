import asyncio
import io
import logging

import pytest

from gateway.runtime.logs import start_logging


@pytest.fixture
def log(monkeypatch):
    """Returns all that the daemon's own log has written so far, at its most talkative."""
    root = logging.getLogger()
    monkeypatch.setattr(root, "handlers", [])
    level = root.level
    start_logging(logging.DEBUG)
    root.handlers[0].setStream(written := io.StringIO())
    yield written.getvalue
    root.setLevel(level)


@pytest.fixture
def wake(clock):
    """An event without which no sleep on the clock ends. Those sleeps take no time."""
    event = asyncio.Event()

    async def sleep(seconds):
        clock.slept.append(seconds)
        await event.wait()
        await asyncio.sleep(0.01)

    clock.sleep = sleep
    return event
