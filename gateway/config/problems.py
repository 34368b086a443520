"""Saying what is wrong with a setting, and what was probably meant."""

import re
from difflib import get_close_matches

from pydantic_core import ErrorDetails

from agent.errors import ThreadkeepError
from gateway.config.schema import SECRET_NAMES, setting_names


class ConfigError(ThreadkeepError):
    """A mistake in the settings, or a home that cannot be used."""


def unknown_setting(name: str) -> str:
    """The message for a name that is no setting, which suggests the nearest that is.

    That is a similar name in the same section, or else the same word in another, or else any.
    """
    names = setting_names()
    section, _, word = name.lower().rpartition(".")
    siblings = {n.rpartition(".")[2]: n for n in names if n.rpartition(".")[0] == section}
    candidates = [
        *(siblings[close] for close in get_close_matches(word, siblings, cutoff=0.7)),
        *(n for n in names if n.endswith(f".{word}")),
        *get_close_matches(name.lower(), names, cutoff=0),
    ]
    return f"`{name}` is not a setting. Did you mean `{candidates[0]}`?"


def explain(error: ErrorDetails) -> str:
    """One of pydantic's errors as a sentence that names the setting and quotes no secret."""
    name = ".".join(map(str, error["loc"]))
    if name.startswith("mcp_servers."):  # Its input may hold secrets, and its keys are free.
        return f"`{name}`: {error['msg'].removeprefix('Value error, ')}."
    if error["type"] == "extra_forbidden":
        return unknown_setting(name)
    if error["type"] == "model_type":
        example = next(n for n in setting_names() if n.startswith(f"{name}."))
        return f"`{name}` is a section, not a value. Put settings such as `{example}` under it."
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if name.rpartition(".")[2] in SECRET_NAMES:
        return f"`{name}` {problem}."
    choices = re.findall(r"'([^']+)'", error.get("ctx", {}).get("expected", ""))
    close = get_close_matches(str(error["input"]), choices, n=1)
    guess = f" Did you mean `{close[0]}`?" if close else ""
    return f"`{name}` cannot be {error['input']!r}: {problem}.{guess}"
