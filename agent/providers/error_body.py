"""Reading an error's body, in whichever way its server has nested it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

# These repeat the request or the model's output, whose words must not decide what went wrong.
_ECHOES = ("input", "flagged_input", "failed_generation", "received_args")
_MAX_CHARS = 5_000
_MAX_DEPTH = 10
_MAX_ITEMS = 20


@dataclass(frozen=True)
class ErrorBody:
    """What a server has said about a failure."""

    message: str  # The cause, for a person.
    text: str  # All of it, with codes and figures, for patterns to search.
    status: int | None  # An HTTP status inside it, as errors in a stream have.

    @classmethod
    def read(cls, body: Any) -> Self:
        body = _unpack(body, _MAX_DEPTH)
        text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
        message = _find_message(body) or "no explanation"
        return cls(message[:_MAX_CHARS], text[:_MAX_CHARS], next(_find_statuses(body), None))


def _unpack(value: Any, depth: int) -> Any:
    """The value without echoes, and with JSON that a relay has passed on as a string parsed."""
    if not depth:
        return None
    if isinstance(value, dict):
        return {k: _unpack(v, depth - 1) for k, v in value.items() if k not in _ECHOES}
    if isinstance(value, list):
        return [_unpack(item, depth - 1) for item in value[:_MAX_ITEMS]]
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return _unpack(json.loads(value), depth - 1)
        except (ValueError, RecursionError):
            return value
    return value


def _find_message(body: Any) -> str:
    """The sentence that names the cause. A relay's own comes second to that of the real server."""
    match body:
        case [first, *_]:
            return _find_message(first)
        case {"metadata": {"raw": raw}} if raw:
            return _find_message(raw)
        case {"loc": list(place), "msg": problem}:
            return f"{'.'.join(map(str, place))}: {problem}"
        case dict():
            keys = ("error", "message", "detail", "msg", "status_msg", "base_resp", "code", "type")
            return next(filter(None, (_find_message(body.get(key)) for key in keys)), "")
    return "" if body is True else str(body or "")


def _find_statuses(body: Any) -> Iterator[int]:
    if not isinstance(body, dict):
        return
    yield from _find_statuses(body.get("error"))
    for key in ("code", "status", "status_code", "http_code"):
        value = str(body.get(key))
        if len(value) == 3 and value.isdecimal() and value[0] in "45":
            yield int(value)
