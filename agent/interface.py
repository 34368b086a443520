"""What a host needs of whatever runs a conversation's turns."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol

from agent.context.context import Context
from agent.context.scheduler import CompactionScheduler
from agent.events import Event, Finished, Outcome
from agent.messages import note, text_of
from agent.providers.wire import Reply

_CUT_OFF = "[The reply stops here: it reached the model's output limit.]"
_EMPTY = "[The model gave an empty reply.]"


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


def finish_turn(reply: Reply, said: str = "") -> Finished:
    """The event that ends a turn with this reply.

    `said` is what the user has last been sent in this turn. Some models say their piece beside a
    tool call, and then repeat it or have nothing to add.
    """
    answer = text_of(reply.message).strip()
    is_repeat = said and f"{answer}\n\n".startswith(f"{said}\n\n")
    new = answer.removeprefix(said).strip() if is_repeat else answer
    text = "\n\n".join(filter(None, [new, _CUT_OFF if reply.stop == "length" else ""]))
    if not (text or said):
        text = _EMPTY
    return Finished(reply.message if answer else note("assistant", text or said), text)
