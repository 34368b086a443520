"""Holds automatic compaction back while it keeps failing, or achieves nothing."""

from dataclasses import dataclass

from agent.events import Compacted, EngineResult, Failed, Skipped

_MIN_SAVING = 0.10  # Of the context. A compaction that saves less is futile.
_MAX_FUTILE = 2
_FIRST_DELAY = 30
_MAX_DELAY = 1_800


@dataclass
class Backoff:
    """Two reasons to wait.

    After a failed summary: 30 seconds, doubling with each failure up to 30 minutes.
    After two futile compactions in a row: until the context has grown by a tenth of the window.
    """

    futile: int = 0  # Futile compactions in a row.
    tokens: int = 0  # The context's size after the last compaction.
    failures: int = 0  # Failed summaries in a row.
    retry_at: float = 0

    def allows(self, tokens: int, window: int, now: float) -> bool:
        thrashing = self.futile >= _MAX_FUTILE and tokens < self.tokens + window // 10
        return not thrashing and now >= self.retry_at

    def record(self, result: EngineResult, tokens_before: int, now: float) -> None:
        if result.failure:
            self._record_failure(result.failure, now)
        elif result.summarised:
            self.failures = 0
            self.retry_at = 0

        match result.outcome:
            case Compacted(tokens_after=tokens_after):
                self._record_saving(tokens_before, tokens_after)
            case Skipped():
                self._record_saving(tokens_before, tokens_before)

    def pause(self, tokens: int) -> None:
        """Wait until the context has grown, as after two futile compactions."""
        self.futile = _MAX_FUTILE
        self.tokens = tokens

    def _record_failure(self, failure: Failed, now: float) -> None:
        delay = min(_FIRST_DELAY * 2**self.failures, _MAX_DELAY)
        self.failures += 1
        self.retry_at = max(now + delay, failure.retry_at)

    def _record_saving(self, before: int, after: int) -> None:
        is_futile = before - after < before * _MIN_SAVING
        self.futile = self.futile + 1 if is_futile else 0
        self.tokens = after
