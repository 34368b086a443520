"""One compaction's input: a snapshot of the context, its budget and a way to weigh messages."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from agent.compaction.budget import Budget
from agent.messages import Message
from agent.providers.wire import Request
from agent.tokens import TOKENIZER, CountText, count_message, estimate_tokens_rough

_LARGEST_SCALE = 4


@dataclass(frozen=True)
class CompactionJob:
    messages: list[Message]
    budget: Budget
    tokens: int = 0  # The whole request's size now, as near as the host knows it.
    focus: str | None = None
    tool_tokens: int = 0
    count: CountText = estimate_tokens_rough
    scale: float = 1  # The provider's tokens for each of ours.
    live: Request | None = None  # The snapshot as a request, if the server has it in its cache.
    overdue: bool = False  # There is no time left to ask a model.
    _counted: dict[int, tuple[Message, int]] = field(default_factory=dict, repr=False)

    @classmethod
    async def measure(
        cls,
        messages: Sequence[Message],
        budget: Budget,
        tokens: int | None = None,
        focus: str | None = None,
        tool_tokens: int = 0,
    ) -> Self:
        """Count the snapshot, and correct our counting by what the provider has reported."""
        job = cls(list(messages), budget, 0, focus, tool_tokens, await TOKENIZER.counter())
        counted = await asyncio.to_thread(job.total, messages)
        scale = min(max((tokens or 0) / max(counted, 1), 1), _LARGEST_SCALE)
        return replace(job, tokens=max(tokens or 0, counted), scale=scale)

    @property
    def must_shrink(self) -> bool:
        return self.tokens > self.budget.limit

    def size(self, message: Message) -> int:
        if id(message) not in self._counted:  # Holding the message keeps its id from being reused.
            self._counted[id(message)] = message, count_message(message, self.count)
        return math.ceil(self._counted[id(message)][1] * self.scale)

    def weigh(self, messages: Iterable[Message]) -> int:
        return sum(map(self.size, messages))

    def total(self, messages: Iterable[Message]) -> int:
        """The size of a request with these messages."""
        return math.ceil(self.tool_tokens * self.scale) + self.weigh(messages)

    def tokens_of(self, text: str) -> int:
        return math.ceil(self.count(text) * self.scale)
