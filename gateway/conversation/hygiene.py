"""Session hygiene: the safety net for a context that grew between turns."""

from agent.context.context import Context
from agent.events import Outcome

# Well above the compressor's default. At the same level it would compact on every turn.
THRESHOLD = 0.85
_LEAST_HISTORY = 4


async def run_hygiene(context: Context) -> Outcome | None:
    history = sum(message["role"] != "system" for message in context.transcript.messages)
    full = context.tokens >= context.budget.window * THRESHOLD
    if full and history >= _LEAST_HISTORY:
        return await context.compact_soon()
    return None
