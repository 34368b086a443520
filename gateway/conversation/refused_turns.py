"""Telling a turn that the model cannot take from an outage, and saying what is left out for it."""

from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus

from agent.context.context import Context
from agent.context.refusals import answered_history, tools_that_ran
from agent.errors import ThreadkeepError
from agent.messages import Message, is_request, text_of
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.pricing import Spend
from gateway.envelopes import opening
from gateway.models.choices import SAY_OK

_SUSPECT_KINDS = (ErrorKind.REFUSED, ErrorKind.TRANSIENT, ErrorKind.IMAGE, ErrorKind.REASONING)
_MAX_QUOTED = 5
_OLDER_CAUSE = "The model fails on this chat's earlier history too, though it answers without it."
_IF_TOO_LONG = "It may be too long for the server: try /compress, /model or /new."
_IF_REFUSED = "Try /model, /undo until the cause is gone, or /new."


class TurnRefused(ProviderError):
    """An error that the model gives for this turn, though it answers a probe."""

    def __init__(self, error: ProviderError) -> None:
        super().__init__(
            error.kind, str(error), status=error.status, quotes_server=error.quotes_server
        )


class HistoryRefused(ProviderError):
    """An error that the model gives for the history before this turn. It names the cures."""

    def __init__(self, error: ProviderError) -> None:
        cures = _IF_TOO_LONG if error.kind is ErrorKind.TRANSIENT else _IF_REFUSED
        told = f"{error}\n{_OLDER_CAUSE} {cures}"
        super().__init__(error.kind, told, status=error.status, quotes_server=error.quotes_server)


async def is_caused_by_messages(context: Context, error: ProviderError) -> bool:
    """Whether the request that failed works with one trivial message in place of the chat's."""
    if not _is_suspect(error):
        return False
    try:
        await _probe(context, context.transcript.messages[:1])
    except ThreadkeepError:
        return False
    return True


async def check_history(context: Context, error: ProviderError) -> None:
    """Raise unless the model takes the answered history. If it does not, no withdrawal can help.

    Unanswered turns are left out, since a bad message may have come in an outage and been kept.
    """
    history = answered_history(context.transcript.messages)
    if len(history) == 1:  # The system prompt alone has been probed.
        return
    try:
        await _probe(context, history)
    except ProviderError as failure:
        if _is_suspect(failure):
            raise HistoryRefused(error) from error
        raise


def _is_suspect(error: ProviderError) -> bool:
    """Whether messages may be its cause. A small probe may slip past a rate limit, so not that."""
    is_rate_limit = error.retry_after or error.status == HTTPStatus.TOO_MANY_REQUESTS
    return error.kind in _SUSPECT_KINDS and not is_rate_limit


async def _probe(context: Context, history: Sequence[Message]) -> None:
    """Send the turn's request once, with this history and one trivial message."""
    model = context.options.model
    probe = replace(context.request(), messages=[*history, *SAY_OK.messages], retry_seconds=0)
    await context.transcript.permit_call()
    reply = await model.complete(probe)
    context.transcript.record(Spend.at(model.endpoint, "reply", reply.usage, probe.cache_ttl))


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
