"""How large the context is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from agent.messages import Message
from agent.tokens import estimate_messages_tokens_rough

_MIN_WINDOW = 2_048
_MIN_GROWTH = 400  # Tokens that have to go uncounted before we believe that the prompt was cut.
_MAX_OVERESTIMATE = 1.25


@dataclass
class TokenMeter:
    """The size that the provider last reported, plus a rough estimate of what came since."""

    model: str = ""  # Whom the figures below describe.
    tokens: int = 0  # The size of a request with the first `counted` messages.
    counted: int = 0
    window: int | None = None  # Set when the server has shown that it holds less than it claimed.

    def read(self, messages: Sequence[Message], tool_tokens: int) -> int:
        since = estimate_messages_tokens_rough(messages[self.counted :])
        return (self.tokens or tool_tokens) + since

    def set(self, tokens: int, messages: Sequence[Message]) -> None:
        self.tokens = tokens
        self.counted = len(messages)

    def report(self, tokens: int, messages: Sequence[Message]) -> int | None:
        """Record a reported prompt size. Return the real window if the server cut the prompt.

        Some servers drop the oldest messages without a word. It shows as a size that has
        stopped rising although the history has grown.
        """
        if not tokens:
            return None
        added = estimate_messages_tokens_rough(messages[self.counted :])
        highest = max(tokens, self.tokens)
        stalled = tokens < self.tokens + added // 4 and highest > _MIN_WINDOW // 2
        if not stalled or tokens * _MAX_OVERESTIMATE > estimate_messages_tokens_rough(messages):
            self.set(tokens, messages)
        elif added >= _MIN_GROWTH:
            return max(math.ceil(highest / 1_024) * 1_024, _MIN_WINDOW)
        return None
