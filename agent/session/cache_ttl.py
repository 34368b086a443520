"""Whether a conversation's prompt cache is warm, and which TTL suits its pauses."""

from dataclasses import dataclass

from agent.providers.wire import Usage

LIFETIMES = {"5m": 300, "1h": 3_600}
WRITE_PRICES = {"5m": 1.25, "1h": 2.0}  # These are multiples of the price of plain input.
READ_PRICE = 0.1

_WARM_SHARE = 0.9  # Of the lifetime. The cache's clock started before ours did.
_DECAY = 0.8  # How much of the advantage still counts after each long pause.
_MAX_DEFICIT = 2  # In prompts, so that a long burst does not outweigh a new habit.


@dataclass
class CacheTtl:
    """Chooses between the five-minute and the one-hour cache.

    Each request is priced under both, and the difference is added up. The TTL becomes one hour
    once that would have saved more than writing the prompt again costs, since one pause is no
    habit. It goes back when the advantage is gone.
    """

    ttl: str = "5m"
    advantage: float = 0  # What 1h would have saved of late over 5m, in plain input tokens.
    answered_at: float = 0  # When the last request was answered,
    tokens: int = 0  # and how large it was.
    warm_until: float = 0

    def is_warm(self, now: float) -> bool:
        return now < self.warm_until

    def invalidate(self) -> None:
        """The next request has a new prefix."""
        self.warm_until = 0

    def record(self, usage: Usage, sent_ttl: str | None, now: float) -> None:
        """Take note of the request that was just answered, and choose the TTL of the next."""
        size = usage.prompt_tokens
        if self.answered_at:
            self._update_advantage(size, pause=now - self.answered_at)
        needed = size * WRITE_PRICES["5m"] if self.ttl == "5m" else 0
        self.ttl = "1h" if self.advantage > needed else "5m"

        self.answered_at = now
        self.tokens = size
        cached = usage.cache_read_tokens or usage.cache_write_tokens
        self.warm_until = now + LIFETIMES[sent_ttl or "5m"] * _WARM_SHARE if cached else 0

    def _update_advantage(self, size: int, pause: float) -> None:
        shared = self.tokens if self.tokens <= size else 0

        def cost(ttl: str) -> float:
            read = shared if pause < LIFETIMES[ttl] else 0
            return read * READ_PRICE + (size - read) * WRITE_PRICES[ttl]

        past = self.advantage * _DECAY if pause >= LIFETIMES["5m"] else self.advantage
        self.advantage = max(past + cost("5m") - cost("1h"), -_MAX_DEFICIT * size)
