"""What a host needs of whatever runs a conversation's turns."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol

from agent.context.context import Context
from agent.context.scheduler import CompactionScheduler
from agent.events import Event, Outcome


class Agent(Protocol):
    """Runs one conversation's turns: `LoopAgent` in our own loop, and `CodexAgent` in Codex."""

    context: Context

    @property
    def scheduler(self) -> CompactionScheduler | None:
        """None where a server compacts its own copy, so that we write no summaries."""

    def run_turn(self, *, resume: bool = False) -> AsyncGenerator[Event, None]:
        """Answer the conversation as it stands. The last event is `Finished`.

        `resume` goes on with a turn that was cut short, whose steps still count to its limits.
        """

    async def compact(self, focus: str | None = None) -> Outcome:
        """Compact now, because a person has asked."""

    async def compact_soon(self) -> Outcome | None:
        """Compact, or begin to, if the settings and the back-off allow it."""


GetAgent = Callable[[], Awaitable[Agent]]  # For what has to ask again once the model has changed.
