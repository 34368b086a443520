"""Every way a model call fails, given a kind once, here."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from agent.errors import Cure, ThreadkeepError
from agent.providers import error_patterns as patterns
from agent.providers.error_body import ErrorBody
from agent.redaction import redact


class ErrorKind(Enum):
    """What went wrong with a model call, which decides what is tried next."""

    TRANSIENT = auto()  # Worth sending again unchanged.
    CROWDED = auto()  # The server's one window is shared by all the requests that it has.
    BAD_CALL = auto()  # The model wrote a tool call that its server could not read.
    ALTERNATION = auto()  # The chat template wants the roles to take turns.
    NO_SYSTEM = auto()  # The chat template has no place for a system prompt.
    NO_TOOLS = auto()  # The model cannot be offered tools.
    OVERFLOW = auto()  # The prompt is too large.
    OUTPUT_CAP = auto()  # The prompt is fine; the reply's allowance is too large.
    REASONING = auto()  # Replayed reasoning was refused.
    IMAGE = auto()  # An image was refused, or the model cannot see.
    COMPACTION = auto()  # The server will not compact for us.
    FILTERED = auto()  # A content filter has refused the prompt or the reply.
    AUTH = auto()  # The key or the login was refused.
    DENIED = auto()  # The key is good, but its account or its region is not served.
    QUOTA = auto()  # The credit or the spending limit is used up.
    NOT_FOUND = auto()  # There is no such model, or no such address.
    UNTRUSTED = auto()  # The server's certificate does not check out.
    RUNAWAY = auto()  # The reply passed its deadline or its size limit. It is not paid for twice.
    REFUSED = auto()  # Anything else. Sending it again unchanged will not help.


# The model seems out of reach, and another model might work. One request can also cause these
# by itself, so whoever has to know which it was sends a probe.
OUTAGES = (
    ErrorKind.TRANSIENT,
    ErrorKind.AUTH,
    ErrorKind.DENIED,
    ErrorKind.QUOTA,
    ErrorKind.NOT_FOUND,
    ErrorKind.UNTRUSTED,
    ErrorKind.RUNAWAY,
)


@dataclass(frozen=True)
class Allowance:
    """The tokens that a plan allows in a minute, and how many one request asked for."""

    limit: int
    requested: int


class ProviderError(ThreadkeepError):
    """A failed model call: its kind, a message without secrets, and any figures stated."""

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        retry_after: float | None = None,
        complaint: str = "",
        status: int | None = None,
        quotes_server: bool = False,
    ) -> None:
        super().__init__(redact(message))
        self.kind = kind
        self.retry_after = retry_after
        self.complaint = complaint  # All that the server said against the request's form.
        self.status = status
        self.quotes_server = quotes_server  # A server may quote the request, so no log may hold it.
        # These are set only when the server stated them.
        self.window: int | None = None
        self.prompt_tokens: int | None = None
        self.max_output: int | None = None
        self.allowance: Allowance | None = None

    @property
    def summary(self) -> str:
        """Its kind and status, without any of its text."""
        kind = self.kind.name.lower().replace("_", " ")
        return f"{kind}, status {self.status}" if self.status else kind


_CURES: dict[ErrorKind, Cure | str] = {
    ErrorKind.AUTH: Cure.CHECK_KEY,
    ErrorKind.DENIED: "Take that up with the provider, or choose another.",
    ErrorKind.QUOTA: "Check the account's credit and spending limit.",
    ErrorKind.NOT_FOUND: Cure.CHECK_MODEL,
    ErrorKind.BAD_CALL: "The model keeps writing broken tool calls. Ask again in other words.",
}
MIN_REPLY_TOKENS = 256
_BAD_REQUEST = (None, 400, 422)
_FILTER_STATUSES = (*_BAD_REQUEST, 403, 451, 500)
_MAX_QUOTED_CHARS = 300
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3_600}


def classify(
    server: str, status: int | None, body: Any, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """Turn a server's error into a `ProviderError`.

    `server` is its label. `status` is None for an error that arrived inside a stream.
    """
    headers = headers or {}
    read = ErrorBody.read(body)
    text = re.sub(r"(?<=\d),(?=\d{3})", "", read.text)  # Without thousands separators.
    if status is None or status < 400:
        status = read.status
    kind = _decide_kind(status, text, headers.get("x-should-retry"))
    said = " ".join(redact(read.message).split())[:_MAX_QUOTED_CHARS].rstrip(".")
    answered = f"answered {status}" if status else "answered"
    retry_after = _read_retry_after(headers)
    error = ProviderError(
        kind,
        f"{server} {answered}: {said}. {_choose_cure(server, kind, text)}".rstrip(),
        retry_after=_read_wait(text) if retry_after is None else retry_after,
        complaint=text if status in (*_BAD_REQUEST, 404) else "",
        status=status,
        quotes_server=True,
    )
    _add_figures(error, text)
    return error


def _decide_kind(status: int | None, text: str, should_retry: str | None) -> ErrorKind:
    """The kind of the first rule that applies. An error may match several, so order matters."""
    is_bad_request = status in _BAD_REQUEST
    overflows = status != 429 and patterns.OVERFLOW.search(text)
    per_minute = patterns.PER_MINUTE.search(text)
    is_over_allowance = per_minute and int(per_minute["requested"]) > int(per_minute["limit"])
    names_output_limit = patterns.OUTPUT_FIELD.search(text)
    may_be_filtered = status in _FILTER_STATUSES and not patterns.OUT_OF_ORDER.search(text)
    rules = [
        (ErrorKind.OUTPUT_CAP, is_over_allowance and per_minute and per_minute["output"]),
        (ErrorKind.OVERFLOW, is_over_allowance),
        (ErrorKind.QUOTA, status == 402 or patterns.QUOTA.search(text)),
        (ErrorKind.FILTERED, may_be_filtered and patterns.FILTERED.search(text)),
        (ErrorKind.DENIED, status in (400, 403) and patterns.DENIED.search(text)),
        (ErrorKind.NOT_FOUND, status in (None, 400, 403, 422) and patterns.NOT_FOUND.search(text)),
        (ErrorKind.AUTH, status in (401, 403) or patterns.WORKSPACE.search(text)),
        (ErrorKind.AUTH, is_bad_request and patterns.AUTH.search(text)),
        (ErrorKind.REFUSED, patterns.NEEDS_RESPONSES.search(text)),
        (ErrorKind.ALTERNATION, patterns.ALTERNATION.search(text)),
        (ErrorKind.NO_SYSTEM, patterns.NO_SYSTEM.search(text)),
        (ErrorKind.CROWDED, patterns.CROWDED.search(text)),
        (ErrorKind.BAD_CALL, patterns.BAD_CALL.search(text)),
        (ErrorKind.REFUSED, is_bad_request and patterns.BAD_SCHEMA.search(text)),
        (ErrorKind.NO_TOOLS, patterns.NO_TOOLS.search(text)),
        (ErrorKind.COMPACTION, is_bad_request and patterns.COMPACTION.search(text)),
        (ErrorKind.OVERFLOW, status == 413 or overflows),
        (ErrorKind.NOT_FOUND, status in (404, 410) and patterns.NOT_FOUND.search(text)),
        (ErrorKind.IMAGE, status in (*_BAD_REQUEST, 404, 415, 500) and patterns.IMAGE.search(text)),
        (ErrorKind.REFUSED, should_retry == "false" and status not in (400, 404)),
        (ErrorKind.TRANSIENT, should_retry == "true" or status in (408, 409, 429, 498)),
        (ErrorKind.TRANSIENT, (status or 0) >= 500),
        (ErrorKind.REASONING, patterns.REASONING.search(text)),
        (ErrorKind.OUTPUT_CAP, names_output_limit and patterns.TOO_LARGE.search(text)),
        (ErrorKind.NOT_FOUND, status in (404, 410)),
        (ErrorKind.TRANSIENT, status is None and patterns.TRANSIENT.search(text)),
        (ErrorKind.TRANSIENT, status is None and "invalid" not in text),
    ]
    return next((kind for kind, applies in rules if applies), ErrorKind.REFUSED)


def _choose_cure(server: str, kind: ErrorKind, text: str) -> Cure | str:
    if patterns.WORKSPACE.search(text):
        return "Set `model.workspace_id` to the id of a workspace that the key may use."
    if patterns.NEEDS_RESPONSES.search(text):
        return "Set `model.api_mode` to codex_responses."
    if (kind, server) == (ErrorKind.AUTH, "ChatGPT"):
        return Cure.LOG_IN
    return _CURES.get(kind, "")


def _add_figures(error: ProviderError, text: str) -> None:
    """Give the error the numbers of tokens that its text states."""
    per_minute = patterns.PER_MINUTE.search(text)
    if error.kind is ErrorKind.QUOTA:
        error.max_output = _find_number(patterns.AFFORDABLE, text)
    elif error.kind is ErrorKind.TRANSIENT:
        error.max_output = _find_number(patterns.OUTPUT_PER_MINUTE, text)
    elif error.kind is ErrorKind.OUTPUT_CAP and per_minute:
        error.max_output = int(per_minute["limit"])
    elif error.kind is ErrorKind.OVERFLOW and per_minute:
        error.allowance = Allowance(int(per_minute["limit"]), int(per_minute["requested"]))
    elif error.kind in (ErrorKind.OUTPUT_CAP, ErrorKind.OVERFLOW):
        error.window = _find_number(patterns.WINDOW, text)
        error.prompt_tokens = _find_number(patterns.PROMPT, text)
        if error.kind is ErrorKind.OUTPUT_CAP:
            error.max_output = _find_number(patterns.MAX_OUTPUT, text)
        elif error.prompt_tokens and error.prompt_tokens + MIN_REPLY_TOKENS <= (error.window or 0):
            error.kind = ErrorKind.OUTPUT_CAP  # The reply's allowance counts against this window.


def _find_number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[found.lastindex][:12]) if found and found.lastindex else None


def _read_retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait by the Retry-After header, which holds seconds or a date."""
    value = headers.get("retry-after", "")
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except ValueError:
            return None
    return max(seconds, 0) if math.isfinite(seconds) else None


def _read_wait(text: str) -> float | None:
    """The seconds to wait by the error's own words."""
    found = patterns.WAIT.search(text)
    parts = patterns.WAIT_PART.findall(found[1]) if found else []
    return sum(float(number) * _SECONDS[unit.lower()] for number, unit in parts) or None
