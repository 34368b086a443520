"""Events that other code can subscribe to."""

import inspect
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

log = logging.getLogger(__name__)

Listener = Callable[[dict[str, Any]], object]


class Hooks:
    """Listeners by event. One that fails is logged, and harms nobody."""

    def __init__(self) -> None:
        self._listeners: defaultdict[str, list[Listener]] = defaultdict(list)

    def subscribe(self, event: str, listener: Listener) -> None:
        """The listener, plain or async, gets the event's details as a dict."""
        self._listeners[event].append(listener)

    async def emit(self, event: str, details: dict[str, Any]) -> None:
        for listener in self._listeners[event]:
            try:
                if inspect.isawaitable(result := listener(dict(details))):
                    await result
            except Exception:
                log.exception("A listener for %s failed.", event)
