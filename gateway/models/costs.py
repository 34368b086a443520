"""Costs in words: how much, where the figure came from, and how to make a guess exact."""

from collections import defaultdict
from collections.abc import Sequence

from agent.providers.pricing import Cost, PriceSource, SourceKind

ModelCost = tuple[str, Cost]  # A model's name, and what some calls to it cost.

_ORIGINS: dict[SourceKind, str] = {
    "own": "at your prices",
    "billed": "as billed",
    "list": "at list prices",
    "unlisted": "at `limits.unlisted_price`",
    "family": "as a guess from {relative}",
    "flat": "as a flat guess",
    "free": "on your own server",
    "unknown": "at an unknown price",
}


def format_dollars(dollars: float) -> str:
    return f"${dollars:,.{2 if dollars >= 1 else 4}f}"


def describe_origin(source: PriceSource) -> str:
    """Where a figure came from, in words that follow the amount."""
    origin = _ORIGINS[source.kind].format(relative=source.relative)
    rests_on_estimate = source.estimated and source.kind not in ("billed", "free")
    return f"{origin} for estimated tokens" if rests_on_estimate else origin


def describe_rates(source: PriceSource) -> str:
    """A model's prices, and where they came from."""
    rates = f"${source.prices.input:g} in and ${source.prices.output:g} out"
    return f"{rates} for a million tokens, {describe_origin(source)}"


def describe_amount(costs: Sequence[Cost]) -> str:
    """The total alone. If some part is unknown, it is given as a lower bound."""
    total = sum(cost.dollars for cost in costs)
    if any(cost.source.kind == "unknown" for cost in costs):
        return f"over {format_dollars(total)}" if total else "unknown"
    return format_dollars(total)


def describe_total(costs: Sequence[ModelCost]) -> str:
    """The total, with how much of it came from each source."""
    by_origin: defaultdict[str, float] = defaultdict(float)
    for _, cost in costs:
        if cost.source.kind != "unknown":
            by_origin[describe_origin(cost.source)] += cost.dollars
    unknown = _names([model for model, cost in costs if cost.source.kind == "unknown"])
    if unknown and not by_origin:
        return f"unknown, as there is no list price for {unknown}"

    largest_first = sorted(by_origin.items(), key=lambda part: (-part[1], part[0]))
    parts = ", ".join(f"{format_dollars(dollars)} {origin}" for origin, dollars in largest_first)
    total = format_dollars(sum(by_origin.values()))
    text = f"{total} ({parts})" if len(by_origin) > 1 else parts or total
    return f"{text}, without {unknown}" if unknown else text


def suggest_prices(costs: Sequence[ModelCost]) -> str:
    """How to give a price to the models whose cost is guessed or unknown. Empty if none is."""
    unpriced = [
        model for model, cost in costs if cost.source.is_guess or cost.source.kind == "unknown"
    ]
    return f"Set `model.prices` to give {_names(unpriced)} a true price." if unpriced else ""


def _names(models: Sequence[str]) -> str:
    return ", ".join(sorted(set(models)))
