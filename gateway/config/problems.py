"""Saying what is wrong with a setting, and what was probably meant."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from pydantic_core import ErrorDetails

from agent.errors import ThreadkeepError
from agent.redaction import redact
from gateway.config.names import names_near
from gateway.config.secrets import may_hold_secret


class ConfigError(ThreadkeepError):
    """A mistake in the settings, or a home that cannot be used."""


def unknown_setting(path: Sequence[str]) -> str:
    """The message for a name that is no setting, which suggests the nearest that is.

    That is a similar name in the same section, or else the same word in another, or else any.
    """
    name = dotted(path)
    names = names_near(path)
    section, _, word = name.lower().rpartition(".")
    siblings = {n.rpartition(".")[2]: n for n in names if n.lower().rpartition(".")[0] == section}
    candidates = [
        *(siblings[close] for close in get_close_matches(word, siblings, cutoff=0.7)),
        *(n for n in names if n.endswith(f".{word}")),
        *get_close_matches(name.lower(), names, cutoff=0),
    ]
    return f"`{name}` is not a setting. Did you mean `{candidates[0]}`?"


def explain(error: ErrorDetails, reference: str | None = None) -> str:
    """One of pydantic's errors as a sentence that names the setting and quotes no secret.

    If the value came from a variable, `reference` is how it is written, and is shown in its place.
    """
    path = [str(key) for key in error["loc"]]
    name = dotted(path)
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "extra_forbidden":
        return unknown_setting(path)
    if error["type"] == "model_type":
        example = next((n for n in names_near(path) if n.startswith(f"{name}.")), name)
        return f"`{name}` is a section, not a value. Put settings such as `{example}` under it."
    if error["type"] == "dict_type":
        return f"`{name}` should be a mapping. Put `name: value` lines under it."
    if reference:
        if error["type"] == "value_error":  # Our own checks quote what they refuse.
            problem = re.sub(r"""(?<!\w)(['"]).*\1(?!\w)""", "its value", problem)
        return f"`{name}` cannot be what {reference} holds: {problem}."
    if may_hold_secret(path) or not _is_flat(error["input"]):
        return f"`{name}` {problem}."
    choices = re.findall(r"'([^']+)'", error.get("ctx", {}).get("expected", ""))
    close = get_close_matches(str(error["input"]), choices, n=1)
    guess = f" Did you mean `{close[0]}`?" if close else ""
    return f"`{name}` cannot be {redact(repr(error['input']))}: {problem}.{guess}"


def dotted(path: Sequence[str]) -> str:
    """A setting's name, fit to be shown.

    With a colon or a space missing, YAML takes `api_key:sk-1` for a key, so each is cut there.
    """
    return ".".join(re.sub(r"(?s)[:=\s].+", "…", key) for key in path)


def _is_flat(value: object) -> bool:
    """Whether a value holds no mapping, in which a key might lie."""
    if isinstance(value, list):
        return all(map(_is_flat, value))
    return not isinstance(value, dict)
