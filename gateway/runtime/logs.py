"""Logging, with neither secrets nor people's words in it."""

import json
import logging
import sqlite3
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

from agent.errors import ThreadkeepError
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


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        record.exc_text = None
        return redact(super().format(record))

    def formatException(self, info: Any) -> str:
        """Most errors quote the value that they failed on, so only their kind is shown."""
        error, lines = info[1], list[str]()
        while error and len(lines) < 10:
            said = f": {error}" if isinstance(error, _SAFE_TO_QUOTE) else ""
            lines += [
                "".join(traceback.format_tb(error.__traceback__)),
                f"{type(error).__name__}{said}\n",
            ]
            error = error.__cause__
        return "Traceback (most recent call last):\n" + "".join(lines).rstrip()


class _Json(_Text):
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
    as_json = form == "json" or (form == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Json() if as_json else _Text("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    logging.basicConfig(level=level, handlers=[handler], force=True)
    for name in (*_CHATTY, *_SILENCED):
        logging.getLogger(name).setLevel(
            max(level, logging.WARNING if name in _CHATTY else logging.CRITICAL)
        )
    logging.getLogger("discord.client").addFilter(lambda record: "voice" not in record.getMessage())
