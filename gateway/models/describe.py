"""The model's state in words, for start-up and for the commands."""

import asyncio

from agent.context.context import Context
from agent.providers.endpoint import APP_SERVER
from agent.providers.pricing import Cost, Spend, cost_of
from agent.providers.wire import Usage
from gateway.config.home import Config
from gateway.config.schema import LimitSettings
from gateway.models.costs import describe_origin, describe_rates, format_dollars

_SOURCES = {
    "setting": "from `context_length`",
    "server": "from the server",
    "allowance": "all that the plan allows in a minute",
    "catalogue": "from the catalogue",
    "relative": "a guess, from a related model; set `model.context_length` if you know it",
    "cautious default": "a cautious default; set `model.context_length` if you know it",
}


def describe_model(context: Context) -> list[str]:
    warning = price_warning(context)
    return [*describe_limits(context), *([f"Price: {warning}"] if warning else [])]


def describe_limits(context: Context) -> list[str]:
    model = context.options.model
    budget = context.budget
    learned = budget.window != model.limits.window
    source = "as the server has shown" if learned else _SOURCES[model.limits.source]
    return [
        f"Model: {model.name} ({model.endpoint.server.name})",
        f"Window: {budget.window:,} tokens ({source})",
        describe_trigger(context),
    ]


def price_warning(context: Context) -> str:
    """What to say if a hosted model's price is a guess or unknown. Otherwise it is empty."""
    source = _cost(context, Usage()).source
    is_remote = context.options.model.endpoint.base_url.startswith("https://")
    if source.is_guess:
        counted = describe_rates(source)
    elif source.kind == "unknown" and is_remote:
        counted = "nothing"
    else:
        return ""
    return (
        f"not listed. Unless the server sends a bill, the caps count {counted}; "
        "set `model.prices` if you know it"
    )


def describe_trigger(context: Context) -> str:
    mode = context.options.policy.codex_app_server_auto
    if context.options.model.endpoint.api_mode == APP_SERVER and mode != "hermes":
        return f"Compaction: left to Codex (`codex_app_server_auto: {mode}`)"
    trigger = f"at {context.budget.trigger:,} tokens (rule: {context.budget.rule})"
    return f"Compaction: {trigger if context.options.policy.enabled else 'off'}"


def describe_caching(context: Context) -> str:
    if context.cache_ttl is None:
        return "💾 Prompt caching: left to the server"
    route = context.options.model.endpoint.server.label
    return f"💾 Prompt caching: ENABLED (Claude via {route}, {context.cache_ttl} TTL)"


def trigger_notices(context: Context, config: Config) -> list[str]:
    """What the user should know about the trigger. The autoraise is told once for each value."""
    budget = context.budget
    marker = config.home.path / ".codex_gpt55_autoraise_notice"
    wanted = budget.rule == "autoraise" and config.settings.compression.codex_gpt55_autoraise_notice
    value = str(budget.trigger).encode()
    if not wanted or (marker.exists() and marker.read_bytes().strip() == value):
        return list(budget.notices)
    marker.write_bytes(value)
    return [
        f"On the Codex route {context.options.model.name} holds {budget.window:,} tokens, so "
        f"compaction is raised to 85% ({budget.trigger:,}). To opt out: "
        "threadkeep config set compression.codex_gpt55_autoraise false"
    ]


async def describe_rereading(context: Context) -> str:
    """What a change of model costs."""
    tokens = context.tokens
    usage = Usage(tokens, cache_write_tokens=tokens if context.cache_ttl else 0)
    cost = await asyncio.to_thread(_cost, context, usage)  # The catalogue is slow to load.
    money = f", or {format_dollars(cost.dollars)} {describe_origin(cost.source)}"
    cure = " `model.prices` sets the true price." if cost.source.is_guess else ""
    return (
        "A cache belongs to one model, so the conversation will be read again at full price: "
        f"about {tokens:,} tokens{money if cost.dollars else ''}.{cure}"
    )


def _cost(context: Context, usage: Usage) -> Cost:
    """What the caps would count for a reply with this usage."""
    options = context.options
    spend = Spend.at(options.model.endpoint, "reply", usage, context.cache_ttl)
    unlisted = options.limits.unlisted_price if isinstance(options.limits, LimitSettings) else None
    return cost_of(spend, options.clock.now(), unlisted)


def pluralise(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
