"""What a replay has in place of a model server and of real time."""

from dataclasses import dataclass, field

from agent.clock import Clock
from agent.messages import Message
from agent.providers.endpoint import Endpoint
from agent.providers.wire import Reply, Request, Stream, Usage
from agent.session.cache_ttl import LIFETIMES
from agent.tokens import CountText, count_message, estimate_tools_tokens_rough

NO_SUMMARY = "## Goal\n(Replayed with no summariser.)"

_MIN_CACHED_TOKENS = 1_024


@dataclass
class ReplayClock(Clock):
    """A clock that shows whatever time the replay has set."""

    time: float

    def now(self) -> float:
        return self.time

    def monotonic(self) -> float:
        return self.time


@dataclass
class SimulatedServer:
    """A stand-in for a model server with a prefix cache. It reports usage and empty summaries."""

    endpoint: Endpoint
    clock: Clock
    count: CountText
    _cached: list[tuple[Message, int]] = field(default_factory=list)  # With each one's size.
    _expires_at: float = 0

    def usage(self, request: Request, answer: Message) -> Usage:
        """The usage that a server would report for this request, which is then cached.

        The messages that it shares with the start of the last request are a cache read, if they are
        large enough and have not expired. The rest is a cache write where those are billed.
        """
        shared = []
        for (cached, size), message in zip(self._cached, request.messages, strict=False):
            if cached != message:
                break
            shared.append((cached, size))
        fresh = [(m, count_message(m, self.count)) for m in request.messages[len(shared) :]]
        tools = estimate_tools_tokens_rough(request.tools)
        prefix = tools + sum(size for _, size in shared)
        prompt = prefix + sum(size for _, size in fresh)
        completion = count_message(answer, self.count)
        if not request.session:  # A request of its own, which shares nothing with the chat.
            return Usage(prompt, completion)

        warm = self.clock.now() < self._expires_at and prefix >= _MIN_CACHED_TOKENS
        read = prefix if warm else 0
        self._cached = shared + fresh
        self._expires_at = self.clock.now() + LIFETIMES[request.cache_ttl or "5m"]
        charged = self.endpoint.caches and prompt >= _MIN_CACHED_TOKENS
        return Usage(prompt, completion, read, prompt - read if charged else 0)

    async def wire(self, endpoint: Endpoint, request: Request) -> Stream:
        yield Reply(NO_SUMMARY, usage=self.usage(request, Reply(NO_SUMMARY).message))
