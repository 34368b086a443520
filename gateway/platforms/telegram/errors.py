"""The library's errors in the gateway's terms."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from telegram import error

from agent.errors import ThreadkeepError
from agent.http import explain_connection_error
from gateway.platforms.base import Moved, TryLater, Undeliverable

os.environ.setdefault("PTB_TIMEDELTA", "1")  # The library warns unless durations are opted into.


class BadToken(ThreadkeepError, TryLater):
    """Telegram's refusal of the token. Listening ends, and replies wait for a token that works."""


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise the library's errors as `TryLater` or `Undeliverable`.

    An edit that changes nothing counts as a success.
    """
    try:
        yield
    except error.InvalidToken:
        raise BadToken(
            "Telegram refused the token. Get it from @BotFather and run `threadkeep setup`."
        ) from None
    except error.RetryAfter as flood:
        wait = flood.retry_after
        seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
        raise TryLater(flood, seconds) from flood
    except error.ChatMigrated as migration:
        raise Moved(str(migration.new_chat_id)) from migration
    except (error.BadRequest, error.Forbidden) as refusal:
        if "message is not modified" not in refusal.message.lower():
            raise Undeliverable(refusal) from refusal
    except error.TelegramError as problem:
        raise TryLater(explain_connection_error(problem) or problem) from problem
