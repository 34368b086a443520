"""The library's errors in the gateway's terms."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from telegram import error

from agent.errors import ThreadkeepError
from agent.http import explain_connection_error
from gateway.platforms.base import Moved, TryLater, Undeliverable
from gateway.platforms.outages import classify_status

os.environ.setdefault("PTB_TIMEDELTA", "1")  # The library warns unless durations are opted into.

# A refusal may quote part of the reply, such as a link. Its reason goes to the log.
_QUOTATION = re.compile(r"""(?<!\w)['"].*['"](?!\w)""", re.DOTALL)


class BadToken(ThreadkeepError, TryLater):
    """Telegram's refusal of the token. Listening ends, and replies wait for a token that works."""

    def __init__(self) -> None:
        super().__init__(
            "Telegram refused the token. Get it from @BotFather and run `threadkeep setup`."
        )


class StatusError(error.TelegramError):
    """An HTTP error that the library would misread, as it takes any 401 or 404 for a bad token."""

    def __init__(self, status: int, is_telegrams: bool) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status
        self.is_telegrams = is_telegrams  # The body has the Bot API's form, unlike a proxy's page.


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise the library's errors as `TryLater` or `Undeliverable`.

    An edit that changes nothing counts as a success.
    """
    try:
        yield
    except StatusError as answer:
        raise classify_status("Telegram", answer.status) from answer
    except error.RetryAfter as flood:
        wait = flood.retry_after
        seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
        raise TryLater(flood, seconds) from flood
    except error.ChatMigrated as migration:
        raise Moved(str(migration.new_chat_id)) from migration
    except (error.BadRequest, error.Forbidden) as refusal:
        if "message is not modified" not in refusal.message.lower():
            raise Undeliverable(_QUOTATION.sub("…", refusal.message)) from refusal
    except error.TelegramError as problem:
        if isinstance(problem.__cause__, UnicodeEncodeError):  # Its message quotes the text.
            raise Undeliverable("it holds text that is not valid Unicode") from None
        raise TryLater(explain_connection_error(problem) or problem) from problem
