"""Holds automatic compaction back while it achieves nothing or keeps failing."""

from dataclasses import dataclass

_WORTHWHILE = 0.10
_FUTILE_RUNS = 2
_FIRST_DELAY = 30
_LONGEST_DELAY = 1_800


@dataclass
class Backoff:
    futile: int = 0  # Compactions in a row that saved too little.
    tokens: int = 0  # The context's size after the last one.
    failures: int = 0
    retry_at: float = 0

    def allows(self, tokens: int, window: int, now: float) -> bool:
        thrashing = self.futile >= _FUTILE_RUNS and tokens < self.tokens + window // 10
        return not thrashing and now >= self.retry_at

    def record_saving(self, before: int, after: int) -> None:
        self.futile = self.futile + 1 if before - after < before * _WORTHWHILE else 0
        self.tokens = after

    def pause(self, tokens: int) -> None:
        """Hold back until the context has grown, as after two futile compactions."""
        self.futile, self.tokens = _FUTILE_RUNS, tokens

    def record_summary(self) -> None:
        self.failures, self.retry_at = 0, 0

    def record_failure(self, now: float, retry_after: float | None = None) -> None:
        delay = min(_FIRST_DELAY * 2**self.failures, _LONGEST_DELAY)
        self.failures += 1
        self.retry_at = now + max(delay, retry_after or 0)
