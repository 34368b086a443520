"""What model calls have used, and what that costs."""

from dataclasses import dataclass, replace
from typing import Literal, Protocol, Self

from agent.providers.endpoint import Endpoint
from agent.providers.wire import Usage

Purpose = Literal["reply", "summary", "memory"]


@dataclass(frozen=True)
class Spend:
    """What one model call used, and what it was for."""

    purpose: Purpose
    provider: str
    model: str
    usage: Usage
    cache_ttl: str | None = None

    @classmethod
    def at(
        cls, endpoint: Endpoint, purpose: Purpose, usage: Usage, cache_ttl: str | None = None
    ) -> Self:
        """The spend of a call to that endpoint."""
        return cls(purpose, endpoint.server.name, endpoint.sent_model, usage, cache_ttl)


class Payer(Protocol):
    """Whoever pays for model calls: asked before each, and told after it."""

    async def permit_call(self) -> None:
        """Raise an error if no more may be spent."""

    def record(self, spend: Spend) -> None:
        """Note a model call."""


def price(spend: Spend) -> float | None:
    """The call's cost in US dollars at list prices, or None if the catalogue has none.

    The first use loads the catalogue, which is slow.
    """
    if spend.provider == "local":
        return 0
    if spend.provider == "custom":
        return None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=spend.usage.prompt_tokens,
        output_tokens=spend.usage.completion_tokens,
        cache_read_tokens=spend.usage.cache_read_tokens,
        cache_write_tokens=spend.usage.cache_write_tokens,
        cache_write_1h_tokens=spend.usage.cache_write_tokens if spend.cache_ttl == "1h" else None,
    )
    provider = spend.provider.removesuffix("-codex")  # A plan is shown at the API's prices.
    try:
        found = genai_prices.calc_price(usage, spend.model, provider_id=provider)
    except (LookupError, ValueError):
        return None
    return float(found.total_price)


@dataclass(frozen=True)
class UsageTotal:
    """Calls of a like size, with their usage added up."""

    spend: Spend
    calls: int

    def price(self) -> float | None:
        """The cost of all the calls, or None if the catalogue has no price.

        The average call is priced, since a sum would pass for one very long prompt.
        """
        counts = {name: total // self.calls for name, total in self.spend.usage.tokens.items()}
        average = replace(self.spend.usage, **counts)  # type: ignore[arg-type]
        each = price(replace(self.spend, usage=average))
        return None if each is None else each * self.calls
