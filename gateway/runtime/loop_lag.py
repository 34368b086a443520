"""Measures how late the event loop runs its callbacks. Every chat waits for that long."""

import asyncio
import time
from collections import deque

from gateway.runtime import metrics

_INTERVAL = 0.1
_SAMPLES = 600  # A minute's, so that no stall falls between two scrapes.


async def watch_loop_lag() -> None:
    """Keep the metric of the last minute's worst lag, until cancelled."""
    lags = deque([0.0], _SAMPLES)
    metrics.LOOP_LAG.set_function(lambda: max(lags.copy()))  # Another thread calls this.
    while True:
        due = time.monotonic() + _INTERVAL
        await asyncio.sleep(_INTERVAL)
        lags.append(max(time.monotonic() - due, 0))
