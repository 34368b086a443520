"""One compaction's input: a snapshot of the context, its budget, and a way to count messages."""

import asyncio
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from agent.compaction.budget import Budget
from agent.messages import Message
from agent.providers.wire import Request
from agent.tokens import TOKENIZER, CountText, count_message, estimate_tokens_rough

_MAX_SCALE = 4


@dataclass(frozen=True)
class CompactionJob:
    """A snapshot that has been measured. Every size that it gives is in the provider's tokens."""

    messages: list[Message]
    budget: Budget
    tokens: int = 0  # The whole request's size.
    focus: str | None = None
    tool_tokens: int = 0
    count: CountText = estimate_tokens_rough
    scale: float = 1  # The provider's tokens for each of ours.
    live: Request | None = None  # The snapshot as a request, if the server has it in its cache.
    overdue: bool = False  # There is no time left to ask a model.
    _counted: dict[int, tuple[Message, int]] = field(default_factory=dict, repr=False)

    @property
    def must_shrink(self) -> bool:
        return self.tokens > self.budget.limit

    def size(self, message: Message) -> int:
        if id(message) not in self._counted:  # Holding the message keeps its id from being reused.
            self._counted[id(message)] = message, count_message(message, self.count)
        _, tokens = self._counted[id(message)]
        return math.ceil(tokens * self.scale)

    def size_of_all(self, messages: Iterable[Message]) -> int:
        """The sum of their sizes."""
        return sum(map(self.size, messages))

    def total(self, messages: Iterable[Message]) -> int:
        """The size of a request with these messages, and the tools."""
        return math.ceil(self.tool_tokens * self.scale) + self.size_of_all(messages)

    def tokens_of(self, text: str) -> int:
        return math.ceil(self.count(text) * self.scale)


@dataclass(frozen=True)
class Snapshot:
    """The context at one moment. Taking one is cheap, and measuring it is not."""

    messages: list[Message]
    budget: Budget
    tokens: int  # The request's size, as near as the provider has reported it.
    tool_tokens: int = 0
    cached_request: Request | None = None  # The same as a request, if the server has cached it.
    focus: str | None = None

    async def measure(self, scale: float | None = None) -> CompactionJob:
        """Count the messages, and scale our counts up to the provider's.

        Its tokenizer is not ours, and a result has to fit by its count. With a `scale` that is
        known already, nothing is counted.
        """
        job = CompactionJob(
            self.messages,
            self.budget,
            self.tokens,
            self.focus,
            self.tool_tokens,
            await TOKENIZER.counter(),
            live=self.cached_request,
        )
        if scale:
            return replace(job, scale=scale)
        counted = await asyncio.to_thread(job.total, self.messages)
        ratio = self.tokens / max(counted, 1)
        return replace(job, tokens=max(self.tokens, counted), scale=min(max(ratio, 1), _MAX_SCALE))
