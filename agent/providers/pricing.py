"""What model calls have used, and what that costs. docs/costs.md gives the rules."""

from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, Self

from agent.clock import REAL_TIME
from agent.providers.endpoint import CODEX_CHOOSES, Endpoint
from agent.providers.list_prices import Listing, find_listing, find_relative, provider_at
from agent.providers.servers import PROVIDERS, provider_name
from agent.providers.tuning import Prices
from agent.providers.wire import Usage

Purpose = Literal["reply", "summary", "memory"]
SourceKind = Literal["own", "billed", "list", "unlisted", "family", "flat", "free", "unknown"]

_FLAT_GUESS = Prices(input=5, output=5, cache_read=0.5)
_NO_CHARGE = Prices(input=0, output=0)
_MAX_TOKENS = 2**31 - 1  # What an integer column holds.
_MAX_BILL = 10_000  # Dollars. No one call costs this much.
_MAX_RATE = 10**12  # In place of an infinite price, which times no tokens is not a number.


@dataclass(frozen=True)
class Spend:
    """What one model call used, and what it was for."""

    purpose: Purpose
    provider: str
    model: str
    usage: Usage
    cache_ttl: str | None = None
    base_url: str = field(default="", repr=False, compare=False)
    own_prices: Prices | None = None

    @classmethod
    def at(
        cls, endpoint: Endpoint, purpose: Purpose, usage: Usage, cache_ttl: str | None = None
    ) -> Self:
        """The spend of a call to that endpoint."""
        return cls(
            purpose,
            endpoint.server.name,
            endpoint.sent_model,
            usage,
            cache_ttl,
            endpoint.base_url,
            endpoint.tuning.prices,
        )


class Payer(Protocol):
    """Whoever pays for model calls: asked before each, and told after it."""

    async def permit_call(self) -> None:
        """Raise an error if no more may be spent."""

    def record(self, spend: Spend) -> None:
        """Note a model call."""


@dataclass(frozen=True)
class PriceSource:
    """Where a cost came from."""

    kind: SourceKind
    prices: Prices = _NO_CHARGE  # Beside a bill, those that would have applied without it.
    relative: str = ""  # The model whose prices a `family` guess has borrowed.
    fee: float = 0  # Dollars for each request.
    estimated: bool = False  # The tokens were counted by us.

    @property
    def is_guess(self) -> bool:
        return self.kind in ("family", "flat")

    def dollars_for(self, usage: Usage) -> float:
        """What one call of this size costs at these prices."""
        prices = self.prices
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        millionths = (
            (usage.prompt_tokens - read - written) * prices.input
            + read * (prices.input if prices.cache_read is None else prices.cache_read)
            + written * (prices.input if prices.cache_write is None else prices.cache_write)
            + usage.completion_tokens * prices.output
        )
        return millionths / 10**6 + self.fee


@dataclass(frozen=True)
class Cost:
    """An amount of US dollars, and where it came from. An unknown cost is 0."""

    dollars: float
    source: PriceSource


def cost_of(spend: Spend, at: float, unlisted_price: float | None = None) -> Cost:
    """What a call made at that time costs: by the user's prices, else its bill, else a look-up.

    The first look-up for a hosted model loads the catalogue, which is slow.
    """
    usage = plausible_usage(spend.usage)
    own = spend.own_prices
    source = PriceSource("own", own) if own else _look_up(spend, at, unlisted_price)
    source = replace(source, estimated=usage.estimated)
    if usage.dollars is not None and not own:
        return Cost(usage.dollars, replace(source, kind="billed", relative=""))
    return Cost(source.dollars_for(usage), source)


def price(spend: Spend) -> float | None:
    """The call's cost in US dollars now, or None if there is not even a guess."""
    cost = cost_of(spend, REAL_TIME.now())
    return None if cost.source.kind == "unknown" else cost.dollars


def cost_without_cache(usage: Usage, cost: Cost) -> Cost:
    """What the same call would have cost with no prompt cache, at the prices of its time."""
    if not (usage.cache_read_tokens or usage.cache_write_tokens) or not cost.dollars:
        return cost
    with_cache = cost.source.dollars_for(usage)
    if not with_cache:  # A bill, for a model whose prices are not known.
        return Cost(0, PriceSource("unknown"))
    without = cost.source.dollars_for(Usage(usage.prompt_tokens, usage.completion_tokens))
    return replace(cost, dollars=cost.dollars * without / with_cache)


def plausible_usage(usage: Usage) -> Usage:
    """A server's figures, cut down to what can be true.

    No count is negative, the cached tokens are part of the prompt, and an absurd bill is dropped.
    """
    prompt = _clamp(usage.prompt_tokens, _MAX_TOKENS)
    read = _clamp(usage.cache_read_tokens, prompt)
    is_billed = usage.dollars is not None and 0 <= usage.dollars < _MAX_BILL
    return replace(
        usage,
        prompt_tokens=prompt,
        completion_tokens=_clamp(usage.completion_tokens, _MAX_TOKENS),
        cache_read_tokens=read,
        cache_write_tokens=_clamp(usage.cache_write_tokens, prompt - read),
        dollars=usage.dollars if is_billed else None,
    )


def _clamp(count: int, most: int) -> int:
    return int(min(count, most)) if count > 0 else 0


def _look_up(spend: Spend, at: float, unlisted_price: float | None) -> PriceSource:
    """The list price; else the price for unlisted models; else a relative's; else a flat guess."""
    server = PROVIDERS.get(provider_name(spend.provider))
    if spend.provider == "custom":
        seller = provider_at(spend.base_url)
    elif server and (server.self_hosted or server.api_mode == "embedded"):
        return PriceSource("free")
    else:
        seller = (server.catalogue_id or server.name) if server else spend.provider

    if seller and spend.model.endswith(":free"):
        return PriceSource("list")
    if seller and (listing := find_listing(seller, spend.model)):
        return _priced_as(listing, spend, at)
    if unlisted_price is not None:
        rate = min(unlisted_price, _MAX_RATE)
        return PriceSource("unlisted", Prices(rate, rate))
    if not seller:
        return PriceSource("unknown")
    model = server.default_model if server and spend.model == CODEX_CHOOSES else spend.model
    if relative := find_relative(seller, model):
        return replace(_priced_as(relative, spend, at), kind="family", relative=relative.name)
    return PriceSource("flat", _FLAT_GUESS)


def _priced_as(listing: Listing, spend: Spend, at: float) -> PriceSource:
    prices = listing.prices(at, spend.usage.prompt_tokens, spend.cache_ttl)
    return PriceSource("list", prices, fee=listing.fee(at))
