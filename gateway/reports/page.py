"""A report as one HTML page that needs no other file."""

from datetime import UTC, datetime
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from agent.messages import replace_surrogates
from agent.providers.pricing import cost_without_cache
from gateway.models.costs import describe_amount, describe_total, suggest_prices
from gateway.models.describe import pluralise
from gateway.reports.chart import Chart
from gateway.reports.report import Report


def render(report: Report) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        number="{:,}".format, counted=pluralise, time=_format_time, money=describe_amount
    )
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    calls = report.calls
    by_model = [(call.spend.model, call.cost) for call in calls]
    page = environment.from_string(template).render(
        report=report,
        chart=Chart.of(report),
        read=sum(call.spend.usage.cache_read_tokens for call in calls),
        sent=sum(call.spend.usage.prompt_tokens for call in calls),
        costs=[call.cost for call in calls],
        summary_costs=[call.cost for call in calls if call.spend.purpose == "summary"],
        uncached_costs=[cost_without_cache(call.spend.usage, call.cost) for call in calls],
        sources=f"{describe_total(by_model)}. {suggest_prices(by_model)}".replace("`", ""),
    )
    return replace_surrogates(page)


def _format_time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"
