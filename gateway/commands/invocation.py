"""What a command is given."""

from dataclasses import dataclass

from gateway.conversation.conversation import Conversation, Services
from gateway.conversation.turn import Turn
from gateway.envelopes import Incoming


@dataclass(frozen=True)
class Invocation:
    turn: Turn
    argument: str
    stopped: bool  # Whether a /stop has just cut some work short.

    @property
    def conversation(self) -> Conversation:
        return self.turn.conversation

    @property
    def services(self) -> Services:
        return self.turn.conversation.services

    @property
    def message(self) -> Incoming:
        return self.turn.item.message

    @property
    def now(self) -> float:
        return self.services.storage.clock.now()
