"""What a call used and cost, from the ways in which OpenAI's two protocols are made to say it."""

from dataclasses import replace
from typing import Any

from agent.messages import Json
from agent.providers.wire import Reply, Request, Usage
from agent.tokens import count_message, estimate_messages_tokens_rough, estimate_tools_tokens_rough

_TICKS_PER_DOLLAR = 10**10


def read_usage(report: Json) -> Usage:
    """The billed tokens and dollars in a `usage` object.

    Reasoning is billed as output. Most servers count it in, but some only in the total (xAI,
    Gemini), and some only on its own (Vercel), which shows once it exceeds the output.
    """
    prompt = as_count(report.get("prompt_tokens") or report.get("input_tokens"))
    output = as_count(report.get("completion_tokens") or report.get("output_tokens"))
    of_prompt = _details(report, "prompt_tokens_details", "input_tokens_details")
    of_output = _details(report, "completion_tokens_details", "output_tokens_details")
    reasoning = as_count(of_output.get("reasoning_tokens"))
    if reasoning > output:
        output += reasoning
    if prompt:
        output = max(output, as_count(report.get("total_tokens")) - prompt)
    read = (
        of_prompt.get("cached_tokens")
        or report.get("prompt_cache_hit_tokens")
        or report.get("cached_tokens")
        or report.get("cache_read_input_tokens")
    )
    written = of_prompt.get("cache_write_tokens") or report.get("cache_creation_input_tokens")
    return Usage(prompt, output, as_count(read), as_count(written), read_dollars(report))


def _details(report: Json, *names: str) -> Json:
    return next((report[name] for name in names if isinstance(report.get(name), dict)), {})


def read_dollars(report: Json) -> float | None:
    """What the server says that it has charged, if it does."""
    match report:
        case {"cost_in_usd_ticks": int(ticks)}:
            return ticks / _TICKS_PER_DOLLAR
        case {"cost": {"total_cost": int() | float() as dollars}}:
            return dollars
        case {
            "cost": int() | float() as fee,
            "is_byok": True,  # The user's own key at the provider pays for the rest.
            "cost_details": {"upstream_inference_cost": int() | float() as upstream},
        }:
            return fee + upstream
        case {"cost": int() | float() as dollars} if not report.get("is_byok"):
            return dollars
    return None


def as_count(value: Any) -> int:
    """A number of tokens, however it is typed. What is no such number counts as none."""
    try:
        count = int(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    return count if 0 < count < 2**31 else 0


def estimate_usage(request: Request, reply: Reply) -> Usage:
    """The usage of a call for which the server gave no counts, so that it is not taken as free."""
    prompt = estimate_messages_tokens_rough(request.messages)
    prompt += estimate_tools_tokens_rough(request.tools)
    output = reply.usage.completion_tokens or count_message(reply.message)
    return replace(reply.usage, prompt_tokens=prompt, completion_tokens=output, estimated=True)
