"""The library's errors in the gateway's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp
import discord

from agent.errors import ThreadkeepError
from gateway.platforms.base import TryLater, Undeliverable

_SHARDING_REQUIRED = 4011


class NeedsShards(TryLater):
    """Discord's demand that the bot connect again with shards."""


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise the library's errors as `TryLater`, `Undeliverable`, or one that ends listening."""
    try:
        yield
    except discord.LoginFailure:
        raise ThreadkeepError(
            "Discord refused the token. Reset it on the Bot page of the Developer Portal and run "
            "`threadkeep setup`."
        ) from None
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
        if refusal.status in (401, 429) or refusal.status >= 500:
            raise TryLater(refusal) from refusal
        raise Undeliverable(refusal) from refusal
    except (OSError, aiohttp.ClientError, discord.GatewayNotFound) as problem:
        raise TryLater(f"the connection failed ({type(problem).__name__})") from problem
