"""Merging config.yaml, .env and the environment into valid settings and keys."""

import os
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from agent.redaction import register_secret
from gateway.config.files import read_variables, read_yaml
from gateway.config.problems import ConfigError, explain
from gateway.config.schema import (
    ALL_KEY_VARIABLES,
    SECRET_MAPS,
    SECRET_NAMES,
    VARIABLES,
    Settings,
    setting_names,
)
from gateway.config.values import clean_secret

_NAMES_A_SECRET = re.compile("key|token|secret|pass|auth|cookie", re.IGNORECASE)


class ConfigLoader:
    """The reader of one home's settings. The environment overrides .env, and .env config.yaml.

    Every secret that it reads is registered, so that logs and replies mask it from then on.
    """

    def __init__(self, config_file: Path, env_file: Path) -> None:
        self._config_file = config_file
        self._env_file = env_file
        self._saved = read_variables(env_file)
        self._environment = {name: value for name, value in os.environ.items() if value.strip()}
        self._variables = self._saved | self._environment

    def load_settings(self) -> Settings:
        """Return valid settings, or raise an error that names each mistake and where it is."""
        data = _without_blanks(read_yaml(self._config_file))
        sources: dict[tuple[int | str, ...], str] = {}
        for name, (section, key) in VARIABLES.items():
            if name in self._variables and isinstance(data.setdefault(section, {}), dict):
                data[section][key] = self._variables[name]
                sources[section, key] = self._source_of(name)
        try:
            settings = Settings.model_validate(data)
        except ValidationError as error:
            lines = [
                f"{sources.get(mistake['loc'][:2], self._config_file)}: {explain(mistake)}"
                for mistake in error.errors()
            ]
            raise ConfigError("\n".join(lines)) from None
        for secret in _secrets_in(settings.model_dump()):
            register_secret(secret)
        return settings

    def load_keys(self) -> dict[str, str]:
        """Return the API keys that are set, by variable name."""
        keys = {}
        for name in ALL_KEY_VARIABLES:
            if name not in self._variables:
                continue
            try:
                keys[name] = clean_secret(self._variables[name])
            except ValueError as error:
                raise ConfigError(f"{self._source_of(name)} {error}.") from None
            register_secret(keys[name])
        return keys

    def find_misspellings(self) -> tuple[str, ...]:
        """Return a warning for each name in .env that is nearly one of ours."""
        known = [*VARIABLES, *ALL_KEY_VARIABLES]
        return tuple(
            f"{self._env_file}: `{name}` is not used. Did you mean `{close}`?"
            for name in self._saved.keys() - known
            for close in get_close_matches(name, known, n=1, cutoff=0.85)
        )

    def _source_of(self, variable: str) -> str:
        where = "the environment" if variable in self._environment else self._env_file
        return f"{variable} in {where}"


def _secrets_in(section: Mapping[str, Any]) -> Iterator[str]:
    """Yield every secret in the settings: of `Bearer x` the last word, of a URL the password."""
    for name, value in section.items():
        if name in SECRET_MAPS:
            for key, text in value.items():
                if isinstance(text, str) and text.strip() and _NAMES_A_SECRET.search(key):
                    yield text.split()[-1]
        elif isinstance(value, Mapping):
            yield from _secrets_in(value)
        elif name in SECRET_NAMES and isinstance(value, str):
            yield (urlsplit(value).password or "") if name == "url" else value


def _without_blanks(data: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """A copy without the settings that are null or empty, which thus get their defaults.

    A blank under an unknown name stays, so that the misspelling is reported.
    """
    return {
        str(key): _without_blanks(value, f"{prefix}{key}.") if isinstance(value, Mapping) else value
        for key, value in data.items()
        if value not in (None, "") or f"{prefix}{key}" not in setting_names()
    }
