"""The limits on one reply, so that no server or model can go on for ever."""

from agent.providers.errors import ErrorKind, ProviderError

REPLY_SECONDS = 1_800  # Unless the settings say otherwise.
MAX_REPLY_CHARS = 2_000_000  # Its text, reasoning and call arguments together.
MAX_CALLS = 1_000
MAX_EVENT_BYTES = 16_000_000  # One event, or a body that is not streamed.
MAX_STREAM_BYTES = 128_000_000  # Most of a stream is the wrapping round each token.


def _too_large(limit: int, unit: str) -> ProviderError:
    return ProviderError(
        ErrorKind.RUNAWAY,
        f"The model's reply went past the limit of {limit:,} {unit}, so I broke it off. "
        "Ask for less at once.",
    )


def check_call_count(count: int) -> None:
    if count > MAX_CALLS:
        raise _too_large(MAX_CALLS, "tool calls")


class SizeLimit:
    """A running total that raises as soon as it passes its limit."""

    def __init__(self, limit: int = MAX_REPLY_CHARS, unit: str = "characters") -> None:
        self._limit = limit
        self._unit = unit
        self._total = 0

    def add(self, amount: int) -> None:
        self._total += amount
        if self._total > self._limit:
            raise _too_large(self._limit, self._unit)

    def reset(self) -> None:
        self._total = 0
