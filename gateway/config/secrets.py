"""Which settings are secret, and showing the others without them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agent.redaction import MASK, hide_known
from gateway.config.schema import SECRET_MAPS, SECRET_NAMES

_NAMES_A_SECRET = re.compile(
    r"(?<!cache.)key(?!word|board)|token|secret(?!ar)|pass(?!age|enger)|auth(?!or(?!i[sz]))"
    r"|cookie|credential",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+)@")


def names_a_secret(name: str) -> bool:
    """Whether the name of a variable or a header suggests that it holds a secret."""
    return bool(_NAMES_A_SECRET.search(name))


def may_hold_secret(path: Sequence[str]) -> bool:
    """Whether the value at these keys must not be quoted in an error."""
    return path[0] == "mcp_servers" or _is_secret(path) or _is_in_secret_map(path)


def secrets_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield every secret in the settings: of `Bearer x` the last word, of a URL the password."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from secrets_in(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from secrets_in(inner, path)
    elif isinstance(value, str) and value.strip():
        yield from _PASSWORD_IN_URL.findall(value)
        if _is_in_secret_map(path):
            if names_a_secret(path[-1]):
                yield value.split()[-1]
        elif _is_secret(path) and path[-1] != "url":
            yield value


def mask_secrets(value: Any, path: tuple[str, ...] = ()) -> Any:
    """A copy of the settings that can be shown. In headers and the like, all text is masked."""
    if isinstance(value, Mapping):
        return {key: mask_secrets(inner, (*path, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [mask_secrets(inner, path) for inner in value]
    if not (value and isinstance(value, str)):
        return value
    return MASK if _is_secret(path) or _is_in_secret_map(path) else hide_known(value)


def _is_secret(path: Sequence[str]) -> bool:
    return path[-1] in SECRET_NAMES


def _is_in_secret_map(path: Sequence[str]) -> bool:
    own_name = 2 if path[0] in ("models", "mcp_servers") else 1  # A model may be named `env`.
    return len(path) > own_name and path[own_name] in SECRET_MAPS
