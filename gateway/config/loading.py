"""Merging config.yaml, .env and the environment into valid settings and keys."""

import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agent.redaction import register_secret
from gateway.config.files import read_variables, read_yaml
from gateway.config.names import entry_type, is_section, type_at
from gateway.config.problems import ConfigError
from gateway.config.references import References
from gateway.config.schema import (
    ALL_KEY_VARIABLES,
    VARIABLES,
    Settings,
)
from gateway.config.secrets import secrets_in
from gateway.config.values import clean_secret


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

    def load_settings(self) -> tuple[Settings, tuple[str, ...]]:
        """Return valid settings and any warnings, or raise an error that names each mistake."""
        written = without_blanks(read_yaml(self._config_file))
        overrides = {path: name for name, path in VARIABLES.items() if name in self._variables}
        for section, key in overrides:
            if isinstance(written.setdefault(section, {}), dict):
                written[section].pop(key, None)  # What it refers to need not be set.
        references = References(self._saved)
        data = without_blanks(references.fill(written))
        if references.missing:
            raise ConfigError("\n".join(f"{self._config_file}: {x}" for x in references.missing))
        sources: dict[tuple[int | str, ...], str] = {}
        for (section, key), name in overrides.items():
            if isinstance(data[section], dict):
                data[section][key] = self._variables[name]
                sources[section, key] = self._source_of(name)
        try:
            settings = Settings.model_validate(data)
        except ValidationError as error:
            lines = [
                f"{sources.get(each['loc'][:2], self._config_file)}: {references.explain(each)}"
                for each in error.errors()
            ]
            raise ConfigError("\n".join(lines)) from None
        for secret in secrets_in(settings.model_dump()):
            register_secret(secret)
        return settings, tuple(f"{self._config_file}: {line}" for line in references.warnings)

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


def without_blanks(data: Mapping[Any, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
    """A copy without the settings that are null or empty, which thus get their defaults.

    A blank under an unknown name stays, so that the misspelling is reported. So does one in
    `extra_body` or `env`, where it is a value. A named model with nothing under it has defaults.
    """
    kept: dict[str, Any] = {}
    for key, value in data.items():
        here = (*path, str(key))
        if isinstance(value, Mapping):
            kept[str(key)] = without_blanks(value, here)
        elif not _is_blank(value):
            kept[str(key)] = value
        elif is_section(entry_type(type_at(path))):
            kept[str(key)] = {}
        elif not _has_default(here):
            kept[str(key)] = value
    return kept


def _has_default(path: tuple[str, ...]) -> bool:
    """Whether the keys lead to a setting, or to a model's header, which by default is not sent."""
    if path[-2:-1] == ("extra_headers",):
        return bool(re.fullmatch(r"[\w-]+", path[-1]))
    return is_section(type_at(path[:-1])) and bool(type_at(path))


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
