"""Whether an automatic compaction may be tried now."""

from dataclasses import replace

from agent.context.context import Context
from agent.events import EngineResult, Failed, Outcome


class Throttle:
    """Allows one attempt for each length of the view, and none during the session's back-off.

    So one crossing of the trigger makes one compaction, though hygiene and the loop both ask.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._clock = context.options.clock
        self._backoff = context.transcript.state.backoff
        self._attempted_at_length = 0

    def allows(self) -> bool:
        context = self._context
        return (
            context.options.policy.enabled
            and len(context.transcript.messages) != self._attempted_at_length
            and self._backoff.allows(context.tokens, context.budget.window, self._clock.now())
        )

    def note_attempt(self, length: int) -> None:
        self._attempted_at_length = length

    def record(self, result: EngineResult, tokens_before: int) -> Outcome:
        """Update the back-off, and return the outcome. A failure then says when the wait ends."""
        self._backoff.record(result, tokens_before, self._clock.now())
        if isinstance(result.outcome, Failed):
            return replace(result.outcome, retry_at=self._backoff.retry_at)
        return result.outcome

    def pause(self, tokens: int) -> None:
        self._backoff.pause(tokens)
