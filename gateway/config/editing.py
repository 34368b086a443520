"""Reading and changing one setting by its dotted name."""

import json
from collections.abc import Mapping
from functools import reduce
from typing import Any

from pydantic import ValidationError
from ruamel.yaml.error import YAMLError

from gateway.config.files import parse_yaml
from gateway.config.home import Home
from gateway.config.loading import without_blanks
from gateway.config.names import ALIASES, is_structure, split_name, type_at
from gateway.config.problems import ConfigError, dotted, unknown_setting
from gateway.config.references import References
from gateway.config.schema import Settings
from gateway.config.secrets import mask_secrets


def get_setting(home: Home, name: str | None) -> Any:
    """The value in force, or a whole section, with secrets masked."""
    found = mask_secrets(home.load().settings.model_dump())
    if not name:
        return found
    path = _find_path(name, found)
    if path[0] == "models" and path[1:] and path[1] not in found["models"]:
        names = ", ".join(found["models"]) or "none"
        raise ConfigError(
            f"No model is named `{dotted(path[1:2])}`. Under `models` there are: {names}."
        )
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found


def set_setting(
    home: Home, name: str, text: str, variables: Mapping[str, str] | None = None
) -> list[str]:
    """Write one setting to config.yaml, or remove it if the text is empty or `null`.

    Only this setting is checked, so a file with several mistakes can be mended one by one. A
    `${NAME}` is stored as it is written, and checked against the environment, .env and then
    `variables`. Returns a warning for each that is not set.
    """
    data = home.read_config()
    references = References({**(variables or {}), **home.read_env()} if "${" in text else {})
    if text.strip() in ("", "null"):
        is_present = is_written(name, data)  # Even a misspelt one can be removed.
        _remove(data, name.split(".") if is_present else _find_path(name, data))
    else:
        path = _find_path(name, data)
        written = _parse_value(path, text)
        checked = _check_value(path, written, references)
        _put(data, path, written if "${" in text else checked)
    home.write_config(data)
    return references.missing + references.warnings


def is_written(name: str, data: Any) -> bool:
    """Whether the mapping from config.yaml has an entry under that dotted name."""
    key, _, rest = name.partition(".")
    return isinstance(data, dict) and key in data and (not rest or is_written(rest, data[key]))


def _find_path(name: str, data: Mapping[str, Any]) -> list[str]:
    """The keys that lead to a setting, as the schema spells them. An unknown name is an error."""
    section = data.get(name.partition(".")[0])
    path = split_name(name, list(map(str, section)) if isinstance(section, dict) else ())
    if not (type_at(path) and all(path)):
        raise ConfigError(unknown_setting(path))
    if path[0] == "models":
        path[1:3] = [key.lower() for key in path[1:2]] + [ALIASES.get(k, k) for k in path[2:3]]
    return path


def _spelling(section: Mapping[Any, Any], path: list[str]) -> Any:
    """The key under which a section of config.yaml holds the last of these, or would hold it."""
    *above, key = path
    is_model = above[:1] == ["models"]
    ignores_case = above == ["models"] or above[-1:] in (["extra_headers"], ["headers"])
    for present in section:
        word = ALIASES.get(present, present) if is_model and len(above) == 2 else str(present)
        if word == key or (ignores_case and word.lower() == key.lower()):
            return present
    return key


def _put(data: dict[str, Any], path: list[str], value: Any) -> None:
    section = data
    for depth in range(1, len(path)):
        key = _spelling(section, path[:depth])
        if not isinstance(section.get(key), dict):
            section[key] = {}
        section = section[key]
    section[_spelling(section, path)] = value


def _remove(data: dict[str, Any], path: list[str]) -> None:
    section: Any = data
    for depth in range(1, len(path)):
        section = section.get(_spelling(section, path[:depth]))
        if not isinstance(section, dict):
            return
    section.pop(path[-1] if path[-1] in section else _spelling(section, path), None)


def _parse_value(path: list[str], text: str) -> Any:
    """The text as YAML where the setting takes a mapping, a list or any value, or else itself."""
    kind = type_at(path)
    is_bracketed = text.lstrip().startswith(("{", "["))
    if not (kind is Any or (is_bracketed and is_structure(kind))):
        return text
    try:
        value = json.loads(json.dumps(parse_yaml(text), default=str))  # As plain types.
    except (YAMLError, ValueError, TypeError, LookupError, RecursionError):
        if text.lstrip().startswith("{"):
            raise ConfigError("Write a mapping as '{name: value, other: value}'.") from None
        return text
    is_quoted = text.lstrip().startswith(("'", '"'))
    return value if is_bracketed or is_quoted or isinstance(value, int | float) else text


def _check_value(path: list[str], value: Any, references: References) -> Any:
    """The value as the schema reads it at that path, or an error that says why it cannot.

    It is None if that cannot be known until a variable is set.
    """
    nested = reduce(lambda inner, key: {key: inner}, reversed(path), value)
    if path[0] == "mcp_servers" and path[2:] and path[2] not in ("command", "url"):
        nested["mcp_servers"][path[1]]["command"] = "any"  # No server is valid without one.
    try:
        valid = Settings.model_validate(without_blanks(references.fill(nested)))
    except ValidationError as error:
        mistakes = [each for each in error.errors() if not references.awaits_variable(each)]
        if mistakes:
            raise ConfigError("\n".join(map(references.explain, mistakes))) from None
        return None
    found = valid.model_dump(exclude_unset=True)
    return reduce(lambda section, key: section.get(key, {}), path, found)
