"""List prices, from the genai-prices catalogue.

The catalogue is slow to load, so it is imported at the first look-up. Look-ups are cached.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from agent.providers.families import is_same_model, nearest
from agent.providers.tuning import Prices

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo, Provider

_ROUTING_SUFFIX = re.compile(r":(nitro|floor|exacto)$")  # OpenRouter's: it picks who serves.
_WIDEST_LIST = "openrouter"  # It has most families, so it serves for guesses on any server.
_OWN_DEPLOYMENTS = "modal"  # Its addresses are also those of servers that people run themselves.


@dataclass(frozen=True)
class Listing:
    """One model's entry in the catalogue."""

    _entry: "ModelInfo"

    @property
    def name(self) -> str:
        return self._entry.id

    @property
    def window(self) -> int | None:
        return self._entry.context_window

    def prices(self, at: float, prompt_tokens: int = 0, cache_ttl: str | None = None) -> Prices:
        """The prices of one call. They can depend on the date, the hour and the prompt's size."""
        from genai_prices.types import TieredPrices

        listed = vars(self._entry.get_prices(datetime.fromtimestamp(at, UTC)))

        def rate(key: str) -> float | None:
            value = listed.get(key)
            if isinstance(value, TieredPrices):
                reached = [tier.price for tier in value.tiers if prompt_tokens > tier.start]
                value = reached[-1] if reached else value.base
            return None if value is None else float(value)

        for_an_hour = rate("cache_write_1h_mtok") if cache_ttl == "1h" else None
        return Prices(
            input=rate("input_mtok") or 0,
            output=rate("output_mtok") or 0,
            cache_read=rate("cache_read_mtok"),
            cache_write=for_an_hour or rate("cache_write_mtok"),
        )

    def fee(self, at: float) -> float:
        """The dollars that each request costs on top of its tokens, as at Perplexity."""
        listed = vars(self._entry.get_prices(datetime.fromtimestamp(at, UTC)))
        return float(listed.get("requests_kcount") or 0) / 1_000


@lru_cache(maxsize=256)
def provider_at(base_url: str) -> str | None:
    """The catalogue's id for the service at this address, if it knows one."""
    if not base_url.startswith("https://"):  # A server at home does not load the catalogue.
        return None
    found = (p.id for p in _providers().values() if re.match(p.api_pattern, base_url))
    return next((provider for provider in found if provider != _OWN_DEPLOYMENTS), None)


@lru_cache(maxsize=1_024)
def find_listing(provider: str, model: str) -> Listing | None:
    """This very model's entry, under any spelling of its name.

    The catalogue often matches by a name's beginning, and so takes gemini-3.8-flash-lite for
    gemini-3.8-flash. Such a match counts only if the two names are those of one model.
    """
    providers = _providers()
    if provider not in providers:
        return None
    for name in _spellings(model):
        entry = providers[provider].find_model(name, all_providers=list(providers.values()))
        if entry and any(is_same_model(name, own) for own in [entry.id, *_aliases(entry.match)]):
            return Listing(entry)
    return None


@lru_cache(maxsize=1_024)
def find_relative(provider: str, model: str) -> Listing | None:
    """The entry of the nearest model of the same family that costs something.

    Of equally near ones, the provider's own is taken, and then the dearest.
    """
    providers = _providers()
    resold = providers[provider].fallback_model_providers if provider in providers else None
    listings: dict[str, Listing] = {}
    for seller in [provider, *(resold or []), _WIDEST_LIST]:
        for listing in _paid_listings(seller):
            listings.setdefault(listing.name, listing)
    name = nearest(model, list(listings))
    return listings[name] if name else None


@lru_cache(maxsize=64)
def _paid_listings(provider: str) -> list[Listing]:
    """A provider's models that charge for their output, dearest first."""
    now = datetime.now(UTC).timestamp()
    found = _providers().get(provider)
    listings = map(Listing, found.models if found else [])
    priced = [(listing.prices(now).output, listing) for listing in listings]
    priced.sort(key=lambda pair: pair[0], reverse=True)
    return [listing for price, listing in priced if price and not listing.name.endswith(":batch")]


def _providers() -> dict[str, "Provider"]:
    from genai_prices.data_snapshot import get_snapshot

    return {provider.id: provider for provider in get_snapshot().providers}


def _spellings(model: str) -> list[str]:
    """The name as it is, and then with and without the parts that do not change its price."""
    bare = _ROUTING_SUFFIX.sub("", model.removeprefix("models/"))
    return [model, bare, bare.removesuffix("-latest"), f"{bare}-latest"]


def _aliases(match: "MatchLogic") -> Iterator[str]:
    """The names that an entry's rule spells out, whether as the whole name or as a part."""
    for kind, value in vars(match).items():
        if isinstance(value, list):
            for clause in value:
                yield from _aliases(clause)
        elif kind != "regex":
            yield value
