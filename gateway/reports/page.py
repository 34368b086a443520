"""A report as one HTML page that needs no other file."""

from dataclasses import replace
from datetime import UTC, datetime
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from agent.messages import replace_surrogates
from agent.providers.pricing import Spend, price
from agent.providers.wire import Usage
from gateway.models.describe import pluralise
from gateway.reports.chart import Chart
from gateway.reports.report import Report


def render(report: Report) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        number="{:,}".format, counted=pluralise, time=_format_time, money=_format_cost
    )
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    spent = [spend for _, spend in report.calls]
    page = environment.from_string(template).render(
        report=report,
        chart=Chart.of(report),
        spent=spent,
        read=sum(spend.usage.cache_read_tokens for spend in spent),
        sent=sum(spend.usage.prompt_tokens for spend in spent),
        uncached=[_without_cache(spend) for spend in spent],
    )
    return replace_surrogates(page)


def _format_time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"


def _format_cost(spent: list[Spend]) -> str:
    """The total in dollars. If some model has no known price, it is given as a lower bound."""
    prices = list(map(price, spent))
    total = sum(filter(None, prices))
    if None in prices:
        return f"over ${total:,.2f}" if total else "unknown"
    decimals = 2 if total >= 1 else 3
    return f"${total:,.{decimals}f}"


def _without_cache(spend: Spend) -> Spend:
    """The same call as it would have been billed with no prompt cache."""
    return replace(spend, usage=Usage(spend.usage.prompt_tokens, spend.usage.completion_tokens))
