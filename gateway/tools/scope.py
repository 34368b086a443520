"""What a tool may know of the conversation that it runs in."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agent.tools.pins import Pin
from gateway.envelopes import Incoming
from gateway.store.transcript import StoredTranscript


@dataclass(frozen=True)
class ToolScope:
    """One conversation's own things. Its tools reach no others."""

    transcript: StoredTranscript
    workspace: Path
    asker: Callable[[], Incoming]  # The message whose turn it is.
    pin: Pin

    @property
    def conversation_id(self) -> int:
        return self.transcript.session.conversation_id
