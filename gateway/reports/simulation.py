"""What a replay has in place of a model server and of real time."""

from dataclasses import dataclass, field
from itertools import takewhile

from agent.clock import Clock
from agent.messages import Message
from agent.providers.endpoint import Endpoint
from agent.providers.wire import Reply, Request, Stream, Usage
from agent.session.cache_ttl import LIFETIMES
from agent.tokens import CountText, count_message, estimate_tools_tokens_rough

NO_SUMMARY = "## Goal\n(Replayed with no summariser.)"

_SMALLEST_CACHED = 1_024


@dataclass
class ReplayClock(Clock):
    time: float

    def now(self) -> float:
        return self.time


@dataclass
class SimulatedServer:
    """Reports the usage that a server with a prefix cache would, and writes empty summaries."""

    endpoint: Endpoint
    clock: Clock
    count: CountText
    _cached: list[tuple[Message, int]] = field(default_factory=list)  # With each one's size.
    _lapses_at: float = 0

    def usage(self, request: Request, answer: Message) -> Usage:
        pairs = zip(self._cached, request.messages, strict=False)
        shared = [known for known, _ in takewhile(lambda pair: pair[0][0] == pair[1], pairs)]
        fresh = [(m, count_message(m, self.count)) for m in request.messages[len(shared) :]]
        tools = estimate_tools_tokens_rough(request.tools)
        prefix = tools + sum(size for _, size in shared)
        prompt = prefix + sum(size for _, size in fresh)
        written = count_message(answer, self.count)
        if not request.session:  # A request of its own, which shares nothing with the chat.
            return Usage(prompt, written)

        warm = self.clock.now() < self._lapses_at and prefix >= _SMALLEST_CACHED
        read = prefix if warm else 0
        self._cached = shared + fresh
        self._lapses_at = self.clock.now() + LIFETIMES[request.cache_ttl or "5m"]
        charged = self.endpoint.caches and prompt >= _SMALLEST_CACHED
        return Usage(prompt, written, read, prompt - read if charged else 0)

    async def wire(self, endpoint: Endpoint, request: Request) -> Stream:
        yield Reply(NO_SUMMARY, usage=self.usage(request, Reply(NO_SUMMARY).message))
