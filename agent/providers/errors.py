"""Every way a model call fails, given a kind once, here."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from agent.errors import Cure, ThreadkeepError
from agent.redaction import redact


class ErrorKind(Enum):
    """What went wrong with a model call, which decides what is tried next."""

    TRANSIENT = auto()  # Worth sending again unchanged.
    CROWDED = auto()  # The server's one window is shared by all the requests that it has.
    ALTERNATION = auto()  # The chat template wants the roles to take turns.
    OVERFLOW = auto()  # The prompt is too large.
    OUTPUT_CAP = auto()  # The prompt is fine; the reply's allowance is too large.
    REASONING = auto()  # Replayed reasoning was refused.
    IMAGE = auto()  # An image was refused, or the model cannot see.
    COMPACTION = auto()  # The server will not compact for us.
    AUTH = auto()  # The key or the login was refused.
    QUOTA = auto()  # The credit or the spending limit is used up.
    NOT_FOUND = auto()  # There is no such model, or no such address.
    REFUSED = auto()  # Anything else. Sending it again will not help.


class ProviderError(ThreadkeepError):
    """A failed model call: its kind, a message without secrets, and any figures stated."""

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        retry_after: float | None = None,
        window: int | None = None,
        prompt_tokens: int | None = None,
        max_output: int | None = None,
    ) -> None:
        super().__init__(redact(message))
        self.kind = kind
        self.retry_after = retry_after
        self.window = window  # This and the next two are set only when the server stated them.
        self.prompt_tokens = prompt_tokens
        self.max_output = max_output


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_OVERFLOW = _any_of(
    r"context_length_exceeded|exceed_context_size|prompt is too long|request_too_large",
    r"exceeds? the (available )?context|maximum (context|prompt) length|exceed context limit",
    r"(longer|greater) than the context length|Trying to keep the first",
    r"input token count.{0,20} exceeds|prompt token count of \d+ exceeds",
    r"Prompt sequence length is greater than|context (window|length) (is |was )?exceeded",
)
# This, `_PROMPT` and `_MAX_OUTPUT` capture a number of tokens that the error states.
_WINDOW = _any_of(
    r"> (\d+) maximum",
    r"maximum (?:context|prompt) length is (\d+)",
    r'"n_ctx": (\d+)',
    r"context length of only (\d+)",
    r"tokens allowed \(?(\d+)",
    r"context limit: \d+ \+ \d+ > (\d+)",
    r"exceeds the limit of (\d+)",
    r"sequence length is greater than (\d+)",
)
_PROMPT = _any_of(
    r"too long: (\d+) tokens",
    r'"n_prompt_tokens": (\d+)',
    r"(?<!at least )\b(\d+) (?:in the messages|of text input|input tokens)",
    r"messages resulted in (\d+)",
    r"input token count \((\d+)",
    r"context limit: (\d+) \+",
)
_OUTPUT_FIELD = _any_of(r"max_(completion_|output_)?tokens")
_TOO_LARGE = _any_of(r"too large|maximum|at most|less than or equal|range|exceed")
_MAX_OUTPUT = _any_of(
    r"tokens: \d+ > (\d+)", r"at most (\d+)", r"\[1, (\d+)\]", r"or equal to `?(\d+)"
)
_REASONING = _any_of(
    r"bound to a different conversation|invalid.{0,12}signature|signature.{0,30}(invalid|required)",
    r"invalid_encrypted_content|thinking.{0,40}cannot be modified|block_binding",
)
_COMPACTION = _any_of(r"context_management|compact_threshold")
_IMAGE = _any_of(r"\bimages?\b|image_url|input_image|\bvision\b|multi-?modal")
_QUOTA = _any_of(r"insufficient_quota|spend_limit|usage_limit|usage limits|credit balance")
_TRANSIENT = _any_of(r"overloaded|rate_limit|server_error|api_error|timeout|unavailable")

_CURES: dict[ErrorKind, Cure | str] = {
    ErrorKind.AUTH: Cure.CHECK_KEY,
    ErrorKind.QUOTA: "Check the account's credit and spending limit.",
    ErrorKind.NOT_FOUND: Cure.CHECK_MODEL,
}
_MIN_REPLY_TOKENS = 256


def classify(
    server: str, status: int | None, body: Any, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """Turn a server's error into a `ProviderError`.

    `server` is its label. `status` is None for an error that arrived inside a stream.
    """
    headers = headers or {}
    text = body if isinstance(body, str) else json.dumps(body)
    window = _find_number(_WINDOW, text)
    prompt = _find_number(_PROMPT, text)
    kind = _decide_kind(status, text, headers.get("x-should-retry"))
    max_output = _find_number(_MAX_OUTPUT, text) if kind is ErrorKind.OUTPUT_CAP else None
    if kind is ErrorKind.OVERFLOW and window and prompt and prompt + _MIN_REPLY_TOKENS <= window:
        kind = ErrorKind.OUTPUT_CAP  # Some servers count the reply's allowance against the window.
    said = " ".join(redact(_find_message(body)).split())[:300].rstrip(".")
    cure = Cure.LOG_IN if (kind, server) == (ErrorKind.AUTH, "ChatGPT") else _CURES.get(kind, "")
    answered = f"answered {status}" if status else "answered"
    return ProviderError(
        kind,
        f"{server} {answered}: {said}. {cure}".rstrip(),
        retry_after=_read_retry_after(headers),
        window=window,
        prompt_tokens=prompt,
        max_output=max_output,
    )


def _decide_kind(status: int | None, text: str, should_retry: str | None) -> ErrorKind:
    """The kind of the first rule that applies. An error may match several, so order matters."""
    rules = [
        (ErrorKind.QUOTA, status == 402 or _QUOTA.search(text)),
        (ErrorKind.AUTH, status in (401, 403)),
        (ErrorKind.ALTERNATION, "roles must alternate" in text),
        (ErrorKind.CROWDED, "Context size has been exceeded" in text),
        (ErrorKind.COMPACTION, status in (None, 400, 422) and _COMPACTION.search(text)),
        (
            ErrorKind.IMAGE,
            status in (400, 404, 415, 422, 500)
            and _IMAGE.search(text)
            and not _OVERFLOW.search(text),
        ),
        (ErrorKind.OVERFLOW, status == 413 or (status != 429 and _OVERFLOW.search(text))),
        (ErrorKind.REFUSED, should_retry == "false" and status != 400 and status != 404),
        (
            ErrorKind.TRANSIENT,
            should_retry == "true" or status in (408, 409, 429) or (status or 0) >= 500,
        ),
        (ErrorKind.REASONING, _REASONING.search(text)),
        (ErrorKind.OUTPUT_CAP, _OUTPUT_FIELD.search(text) and _TOO_LARGE.search(text)),
        (ErrorKind.NOT_FOUND, status == 404),
        (
            ErrorKind.TRANSIENT,
            status is None and (_TRANSIENT.search(text) or "invalid" not in text),
        ),
    ]
    return next((kind for kind, applies in rules if applies), ErrorKind.REFUSED)


def _find_message(body: Any) -> str:
    """The sentence in an error body, however deeply the server has nested it."""
    match body:
        case [first, *_]:
            return _find_message(first)
        case {"error": inner} | {"message": inner} | {"detail": inner} if inner:
            return _find_message(inner)
    return str(body or "no explanation")[:5_000]


def _find_number(pattern: re.Pattern[str], text: str) -> int | None:
    """The number that the pattern captures, read with or without thousands separators."""
    found = pattern.search(re.sub(r"(?<=\d),(?=\d{3})", "", text))
    return int(found[found.lastindex]) if found and found.lastindex else None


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
