"""Logging, with neither secrets nor people's words in it."""

import json
import logging
import sqlite3
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

from agent.errors import ThreadkeepError
from agent.providers.errors import ProviderError
from agent.redaction import redact

# At INFO, httpx logs Telegram's URLs, and the token is part of them.
_CHATTY = (
    "httpx",
    "httpx2",
    "httpcore",
    "telegram",
    "discord",
    "alembic",
    "huggingface_hub",
    "procrastinate",
)
_SILENCED = ("mcp", "trafilatura")  # They quote what they could not parse.
_SAFE_TO_QUOTE = (ThreadkeepError, OSError, ImportError, sqlite3.Error)
_MAX_CAUSES = 5  # How many errors of a chain are shown.


def _without_quotation(value: object) -> object:
    """A model's error as its kind and status, if it has the server's words. Else the value."""
    if isinstance(value, ProviderError) and value.quotes_server:
        return f"A call to the model failed ({value.summary})."
    return value


def _drop_quotations(record: logging.LogRecord) -> bool:
    """A log filter that takes servers' words out of a record's arguments."""
    if isinstance(record.args, tuple):
        record.args = tuple(map(_without_quotation, record.args))
    return True


class _TextFormatter(logging.Formatter):
    """Formats a record as a line of text, with secrets masked."""

    def format(self, record: logging.LogRecord) -> str:
        record.exc_text = None  # Another formatter may have cached the full traceback here.
        return redact(super().format(record))

    def formatException(self, info: Any) -> str:
        """The tracebacks of an error and its causes, with only those messages that are safe.

        Most errors quote the value that they failed on, so only their type is shown.
        """
        error = info[1]
        sections: list[str] = []
        while error and len(sections) < _MAX_CAUSES:
            frames = "".join(traceback.format_tb(error.__traceback__))
            message = f": {_without_quotation(error)}" if isinstance(error, _SAFE_TO_QUOTE) else ""
            sections.append(f"{frames}{type(error).__name__}{message}\n")
            error = error.__cause__
        return "Traceback (most recent call last):\n" + "".join(sections).rstrip()


class _JsonFormatter(_TextFormatter):
    """Formats a record as one JSON object, with any `fields` that it carries as further keys."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["error"] = redact(self.formatException(record.exc_info))
        return json.dumps(entry, ensure_ascii=False)


def start_logging(level: int, form: str = "text") -> None:
    """Log to standard error as "text" or "json". "auto" is text on a terminal and JSON if not."""
    handler = logging.StreamHandler()
    handler.addFilter(_drop_quotations)
    if form == "json" or (form == "auto" and not sys.stderr.isatty()):
        handler.setFormatter(_JsonFormatter())
    else:
        handler.setFormatter(
            _TextFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        )
    logging.basicConfig(level=level, handlers=[handler], force=True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(max(level, logging.WARNING))
    for name in _SILENCED:
        logging.getLogger(name).setLevel(max(level, logging.CRITICAL))
    # discord.py warns at every start that it lacks the libraries for voice channels.
    logging.getLogger("discord.client").addFilter(lambda record: "voice" not in record.getMessage())
