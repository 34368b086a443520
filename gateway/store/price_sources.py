"""The ledger's `price_source` column: where a call's cost came from, and at which prices."""

import json
import math
from dataclasses import asdict
from functools import lru_cache

from agent.providers.pricing import PriceSource, Spend, cost_of
from agent.providers.tuning import Prices

_RELEASED_FLAT_PRICE = 5  # Dollars a million, which format 0001 counted for an unlisted model.


@lru_cache(maxsize=256)
def encode(source: PriceSource) -> str:
    """The source as JSON. Equal sources give equal text, so that the ledger can group by it."""
    fields = {name: value for name, value in asdict(source).items() if value}
    return json.dumps(fields, separators=(",", ":"))


@lru_cache(maxsize=256)
def decode(text: str) -> PriceSource:
    fields = json.loads(text)
    return PriceSource(**fields | {"prices": Prices(**fields["prices"])})


def infer(spend: Spend, dollars: float, at: float) -> PriceSource:
    """The source of a row of format 0001, which has only its dollars. It may load the catalogue."""
    cost = cost_of(spend, at)
    source = cost.source
    if not source.is_guess and math.isclose(cost.dollars, dollars):
        return source
    tokens = spend.usage.prompt_tokens + spend.usage.completion_tokens
    rate = dollars * 10**6 / max(tokens, 1)
    if source.kind == "unknown":
        return PriceSource("unlisted", Prices(rate, rate))
    if source.is_guess or math.isclose(rate, _RELEASED_FLAT_PRICE):
        return PriceSource("flat", Prices(rate, rate))
    return source  # A list price that has changed since.
