"""What every command's handler is given."""

from dataclasses import dataclass

from agent.context.context import Context
from gateway.conversation.conversation import Conversation
from gateway.conversation.turn import Turn
from gateway.envelopes import Incoming
from gateway.store.transcript import StoredTranscript


@dataclass(frozen=True)
class Invocation:
    """One use of a command: who sent it, where, and with what argument."""

    turn: Turn
    argument: str
    stopped: bool  # Whether an interrupt has just cut some work short.

    @property
    def message(self) -> Incoming:
        return self.turn.item.message

    @property
    def conversation(self) -> Conversation:
        return self.turn.conversation

    @property
    def transcript(self) -> StoredTranscript:
        return self.conversation.transcript

    async def context(self) -> Context:
        return (await self.conversation.agent()).context
