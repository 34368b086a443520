"""The library's errors in the gateway's terms."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp
import discord

from agent.errors import ThreadkeepError
from agent.http import explain_connection_error
from gateway.platforms.base import TryLater, Undeliverable
from gateway.platforms.outages import classify_status

_SHARDING_REQUIRED = 4011
_PASSING_CODES = (40003, 40004)  # Private chats are opened too fast; sending is disabled for now.
_CONNECTION_ERRORS = (OSError, aiohttp.ClientError, discord.GatewayNotFound)


class NeedsShards(TryLater):
    """Discord's demand that the bot connect again with shards."""


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise the library's errors as `TryLater`, `Undeliverable`, or one that ends listening."""
    try:
        yield
    except discord.LoginFailure as failure:
        raise _classify_login_failure(failure) from None
    except discord.PrivilegedIntentsRequired as closed:
        raise ThreadkeepError(
            "Discord refused the bot's intents. Turn on Message Content Intent on the Bot page of "
            "the Developer Portal, and start again."
        ) from closed
    except discord.ConnectionClosed as closed:
        if closed.code == _SHARDING_REQUIRED:
            raise NeedsShards("it is in so many servers that it will use shards.") from closed
        raise ThreadkeepError(f"Discord closed the connection for good ({closed}).") from closed
    except discord.RateLimited as flood:
        raise TryLater(flood, flood.retry_after) from flood
    except discord.HTTPException as refusal:
        raise _classify_refusal(refusal) from refusal
    except RuntimeError as error:
        if str(error) != "Session is closed":
            raise
        raise TryLater("the connection is being replaced") from error
    except (*_CONNECTION_ERRORS, AttributeError) as error:
        raise _connection_failure(error) from error


def name_the_cause(record: logging.LogRecord) -> bool:
    """A log filter that puts cause and cure in place of a proxy's or a certificate's traceback."""
    error = record.exc_info[1] if record.exc_info else None
    if error and (explained := explain_connection_error(error)):
        record.msg = f"Discord: {explained} {record.getMessage()}."
        record.args = record.exc_info = None
    return True


def _classify_login_failure(failure: discord.LoginFailure) -> Exception:
    """A 401 at login as a bad token, unless it came as a proxy's page."""
    answer = failure.__cause__
    if isinstance(answer, discord.HTTPException):
        is_discords = answer.response.headers.get("Content-Type") == "application/json"
        if not is_discords:
            return classify_status("Discord", answer.status)
    return ThreadkeepError(
        "Discord refused the token. Reset it on the Bot page of the Developer Portal and run "
        "`threadkeep setup`."
    )


def _classify_refusal(refusal: discord.HTTPException) -> TryLater | Undeliverable:
    """An HTTP error as an outage or a refusal. Only one with a code of Discord's is certain."""
    if not refusal.code:
        return classify_status("Discord", refusal.status)
    if refusal.status in (401, 429) or refusal.status >= 500 or refusal.code in _PASSING_CODES:
        return TryLater(refusal)
    return Undeliverable(refusal)


def _connection_failure(error: Exception) -> TryLater:
    """A failed connection as a `TryLater` that names its cause.

    After a websocket that never opened, the library tries to resume it, and trips over a missing
    attribute. Any other `AttributeError` is a bug, and is raised again.
    """
    problem = error.__context__ if isinstance(error, AttributeError) else error
    if not isinstance(problem, _CONNECTION_ERRORS):
        raise error
    explained = explain_connection_error(problem)
    return TryLater(explained or f"the connection failed ({type(problem).__name__})")
