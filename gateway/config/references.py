"""Filling in `${NAME}` in the settings, from the environment and .env.

`${NAME:-text}` has a fallback, `${env:NAME}` is how some programs spell it, and `$${` stands for
a literal `${`. What a variable holds is not searched for further references.
"""

import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import ErrorDetails

from agent.redaction import register_secret
from gateway.config.names import is_structure, type_at
from gateway.config.problems import dotted, explain
from gateway.config.secrets import names_a_secret

Keys = tuple[str, ...]

_ESCAPE = "$${"
_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<fallback>[^{}]*))?\}"
)
_PERSONA = ("chat", "persona")
# Settings that are prose or are read by another program, where `${x}` may be meant as it stands.
_FREE_TEXT = (_PERSONA, ("mcp_servers",))


def variables_in(text: str) -> list[str]:
    """The names of the variables that a text refers to."""
    return [found["name"] for found in _REFERENCE.finditer(text) if found["name"]]


class References:
    """Fills in one set of settings, and remembers where it did, so that no error shows a value.

    A variable that is unset stays as it is written, and adds a line to `missing`, or to `warnings`
    if the setting is free text.
    """

    def __init__(self, saved: Mapping[str, str]) -> None:
        self.missing: list[str] = []
        self.warnings: list[str] = []
        self._saved = saved
        self._filled: dict[Keys, list[str]] = {}  # The references, by setting.
        self._unset: set[Keys] = set()

    def fill(self, value: Any, path: Keys = (), reserved: Collection[str] = ()) -> Any:
        """A copy of the value at that path, with every reference but to `reserved` filled in."""
        if isinstance(value, Mapping):
            return {
                str(key): self.fill(inner, (*path, str(key)), _left_to_server(value, (*path, key)))
                for key, inner in value.items()
            }
        if isinstance(value, list):
            return [self._fill_item(inner, path, reserved) for inner in value]
        if isinstance(value, str) and _REFERENCE.fullmatch(value):
            return _as_typed(self._fill_text(value, path, reserved), path)
        return self._fill_text(value, path, reserved) if isinstance(value, str) else value

    def explain(self, error: ErrorDetails) -> str:
        """One of pydantic's errors as a sentence, which names variables in place of values."""
        references = [
            each for path, found in self._filled.items() if _is_at(error, path) for each in found
        ]
        return explain(error, " or ".join(dict.fromkeys(references)))

    def awaits_variable(self, error: ErrorDetails) -> bool:
        """Whether an error is only about a value that cannot be known until a variable is set."""
        return error["type"] != "extra_forbidden" and any(_is_at(error, p) for p in self._unset)

    def _fill_item(self, item: Any, path: Keys, reserved: Collection[str]) -> Any:
        """One item of a list. Where that is a list of texts, it stays a text."""
        if isinstance(item, str) and type_at(path) is not Any:
            return self._fill_text(item, path, reserved)
        return self.fill(item, path, reserved)

    def _fill_text(self, text: str, path: Keys, reserved: Collection[str]) -> str:
        return _REFERENCE.sub(lambda found: self._replace(found, path, reserved), text)

    def _replace(self, found: re.Match[str], path: Keys, reserved: Collection[str]) -> str:
        name = found["name"]
        if found[0] == _ESCAPE:
            return "${"
        if name in reserved:
            return found[0]
        value = os.environ.get(name, "").strip() or self._saved.get(name.upper())
        if value and path == _PERSONA and names_a_secret(name):
            self.warnings.append(f"`chat.persona` keeps ${{{name}}} as text: it may be a secret.")
            return found[0]
        if value:
            self._filled.setdefault(path, []).append(f"${{{name}}}")
            if names_a_secret(name) and not value.isdigit():  # MAX_TOKENS is no secret.
                register_secret(value)
            return value
        if found["fallback"] is not None:
            return found["fallback"]
        self._note_unset(name, path)
        return found[0]

    def _note_unset(self, name: str, path: Keys) -> None:
        self._unset.add(path)
        is_free_text = any(path[: len(start)] == start for start in _FREE_TEXT)
        outcome = ", so it stays as it is written" if is_free_text else ""
        line = (
            f"`{dotted(path)}` refers to ${{{name}}}, which is not set{outcome}. "
            f"Set {name} in .env or the environment, or write $${{{name}}} for the text itself."
        )
        lines = self.warnings if is_free_text else self.missing
        if line not in lines:
            lines.append(line)


def _is_at(error: ErrorDetails, path: Keys) -> bool:
    """Whether an error is about the setting at that path, or about a part of it."""
    return tuple(key for key in error["loc"] if isinstance(key, str))[: len(path)] == path


def _left_to_server(section: Mapping[str, Any], path: Keys) -> Collection[str]:
    """The variables that an MCP server's `env` sets. In its `args`, they are its own to fill in."""
    is_args = path[0] == "mcp_servers" and path[2:] == ("args",)
    return section["env"] if is_args and isinstance(section.get("env"), Mapping) else ()


def _as_typed(text: str, path: Keys) -> Any:
    """A variable that is a whole setting, read as JSON where the schema would not convert it.

    That is for a list or a mapping, and for anything in `extra_body`.
    """
    kind = type_at(path)
    if kind is Any or (is_structure(kind) and text.startswith(("[", "{"))):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
