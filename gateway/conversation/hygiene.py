"""Session hygiene: the safety net for a context that grew between turns."""

from agent.events import Outcome
from agent.interface import Agent

# Of the window, and well above the default trigger. At that level it would compact on every turn.
_THRESHOLD = 0.85
_MIN_HISTORY = 4


async def run_hygiene(agent: Agent) -> Outcome | None:
    context = agent.context
    if context.tokens < context.budget.window * _THRESHOLD:
        return None
    history = sum(message["role"] != "system" for message in context.transcript.messages)
    return await agent.compact_soon() if history >= _MIN_HISTORY else None
