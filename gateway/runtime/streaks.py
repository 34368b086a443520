"""Which queues of this process are setting every item aside.

A streak is what a queue has set aside lately, with no item done since. It counts once it spans
several chats and several people, since any one of those can have nothing but bad items.
"""

import threading
import time
from dataclasses import dataclass

from gateway.envelopes import Chat

_MIN_CHATS = 3
_MEMORY_SECONDS = 15 * 60
_BY_PLATFORM = ("updates", "outbox")  # These can fail on one platform while another works.


@dataclass(frozen=True)
class _Source:
    """Where an item came from. One that holds nobody's words has its audience as its person."""

    audience: str
    person: str


class Streaks:
    """The streak of each queue. Transactions report to it too, from the database's threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._streaks: dict[str, dict[_Source, float]] = {}  # With the time of its latest item.

    def note_done(self, queue: str, platform: str = "") -> None:
        with self._lock:
            self._streaks.pop(_name(queue, platform), None)

    def note_set_aside(self, queue: str, chat: Chat, identity: str) -> None:
        name = _name(queue, chat.platform)
        source = _Source(chat.audience, identity or chat.audience)
        with self._lock:
            self._streaks[name] = self._recent(name) | {source: time.monotonic()}

    async def problems(self) -> dict[str, str]:
        """A health check."""
        with self._lock:
            streaks = {name: self._recent(name) for name in self._streaks}
        found = {}
        for name, sources in streaks.items():
            chats = len({source.audience for source in sources})
            people = len({source.person for source in sources})
            if min(chats, people) >= _MIN_CHATS:
                problem = f"all its latest items were set aside, in {chats} chats"
                found[name] = f"{problem}. `threadkeep queue` says why."
        return found

    def _recent(self, name: str) -> dict[_Source, float]:
        since = time.monotonic() - _MEMORY_SECONDS
        return {source: at for source, at in self._streaks.get(name, {}).items() if at > since}


def _name(queue: str, platform: str) -> str:
    return f"queue {queue} of {platform}" if queue in _BY_PLATFORM else f"queue {queue}"


STREAKS = Streaks()  # Like the metrics, it is the whole process's.
