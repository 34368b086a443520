"""How large the context is: what the provider last reported, plus an estimate of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.messages import Message
from agent.tokens import estimate_messages_tokens_rough

_SMALLEST_WINDOW = 2_048
_TELLING_GROWTH = 400


@dataclass
class TokenMeter:
    model: str = ""  # Whom the figures below describe.
    tokens: int = 0  # The size of a request with the first `through` messages.
    through: int = 0
    window: int | None = None  # Set when the server has shown that it holds less than it claimed.

    def read(self, messages: Sequence[Message], tool_tokens: int) -> int:
        since = estimate_messages_tokens_rough(messages[self.through :])
        return (self.tokens or tool_tokens) + since

    def set(self, tokens: int, messages: Sequence[Message]) -> None:
        self.tokens, self.through = tokens, len(messages)

    def report(self, tokens: int, messages: Sequence[Message]) -> int | None:
        """Record a reported prompt size. Return the real window if the server cut the prompt.

        Some servers drop the oldest messages without a word. It shows as a size that has
        stopped rising although the history has grown.
        """
        if not tokens:
            return None
        added = estimate_messages_tokens_rough(messages[self.through :])
        highest = max(tokens, self.tokens)
        stalled = tokens < self.tokens + added // 4 and highest > _SMALLEST_WINDOW // 2
        if not stalled or tokens * 1.25 > estimate_messages_tokens_rough(messages):
            self.set(tokens, messages)
        elif added >= _TELLING_GROWTH:
            return max(-(-highest // 1_024) * 1_024, _SMALLEST_WINDOW)
        return None
