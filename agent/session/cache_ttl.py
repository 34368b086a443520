"""Whether a conversation's cache is warm, and which lifetime suits its pauses."""

from dataclasses import dataclass

from agent.providers.wire import Usage

LIFETIMES = {"5m": 300, "1h": 3_600}
WRITE_PRICES = {"5m": 1.25, "1h": 2.0}  # These are multiples of the price of plain input.
READ_PRICE = 0.1

_MARGIN = 0.9  # The cache's clock started before ours did.
_MEMORY = 0.8  # How much of the past still counts after each pause.
_DEEPEST_DEFICIT = 2  # In prompts, so that a long burst does not outweigh a new habit.


@dataclass
class CacheTtl:
    ttl: str = "5m"
    advantage: float = 0  # What 1h would have saved of late over 5m, in plain input tokens.
    at: float = 0  # When the last request was answered.
    tokens: int = 0
    warm_until: float = 0

    def is_warm(self, now: float) -> bool:
        return now < self.warm_until

    def record(self, usage: Usage, ttl: str | None, now: float) -> None:
        """Price the request that was just answered under both lifetimes, and choose the next."""
        pause, size = now - self.at, usage.prompt_tokens
        shared = self.tokens if self.tokens <= size else 0

        def cost(lifetime: str) -> float:
            read = shared if pause < LIFETIMES[lifetime] else 0
            return read * READ_PRICE + (size - read) * WRITE_PRICES[lifetime]

        if self.at:
            past = self.advantage * (_MEMORY if pause >= LIFETIMES["5m"] else 1)
            self.advantage = max(past + cost("5m") - cost("1h"), -_DEEPEST_DEFICIT * size)
        # One pause is no habit: the gain has to exceed the price of writing it all again.
        bar = size * WRITE_PRICES["5m"] if self.ttl == "5m" else 0
        self.ttl = "1h" if self.advantage > bar else "5m"
        cached = usage.cache_read_tokens or usage.cache_write_tokens
        self.at, self.tokens = now, size
        self.warm_until = now + LIFETIMES[ttl or "5m"] * _MARGIN if cached else 0
