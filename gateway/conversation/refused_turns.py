"""Telling a turn that the model cannot take from an outage, and saying what is left out for it."""

from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus

from agent.context.context import Context
from agent.context.refusals import tools_that_ran
from agent.errors import ThreadkeepError
from agent.messages import Message, is_request, text_of
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.pricing import Spend
from gateway.envelopes import opening
from gateway.models.choices import SAY_OK

_SUSPECT_KINDS = (ErrorKind.REFUSED, ErrorKind.TRANSIENT, ErrorKind.IMAGE, ErrorKind.REASONING)
_MAX_QUOTED = 5


class TurnRefused(ProviderError):
    """An error that the model gives for this turn, though it answers a probe."""

    def __init__(self, error: ProviderError) -> None:
        super().__init__(
            error.kind, str(error), status=error.status, quotes_server=error.quotes_server
        )


async def is_caused_by_messages(context: Context, error: ProviderError) -> bool:
    """Whether the request that failed works with one trivial message in place of the chat's.

    A rate limit proves nothing, since so small a request may slip past it.
    """
    is_rate_limit = error.retry_after or error.status == HTTPStatus.TOO_MANY_REQUESTS
    if error.kind not in _SUSPECT_KINDS or is_rate_limit:
        return False
    transcript = context.transcript
    model = context.options.model
    messages = [transcript.messages[0], *SAY_OK.messages]
    probe = replace(context.request(), messages=messages, retry_seconds=0)
    try:
        await transcript.permit_call()
        reply = await model.complete(probe)
    except ThreadkeepError:
        return False
    transcript.record(Spend.at(model.endpoint, "reply", reply.usage, probe.cache_ttl))
    return True


def describe_left_out(messages: Sequence[Message]) -> str:
    """What the chat is told of messages that have left the view, or "" if none concerns it."""
    requests = list(filter(is_request, messages))
    left_out = [f"“{opening(text_of(each))}”" for each in requests[:_MAX_QUOTED]]
    if more := len(requests[_MAX_QUOTED:]):
        left_out.append(f"{more} more to me")
    if overheard := sum(each.get("origin") == "overheard" for each in messages):
        left_out.append(f"the latest talk that was not to me ({overheard} in all)")
    sentences = []
    if left_out:
        sentences.append(
            f"These messages have left the model's view, as one may be why it failed: "
            f"{', '.join(left_out)}. /search and /export still have them. Repeat what I need."
        )
    if tools := tools_that_ran(messages):
        sentences.append(f"These tools had run, and that is not undone: {', '.join(tools)}.")
    return " ".join(sentences)
