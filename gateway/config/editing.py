"""Reading and changing one setting by its dotted name."""

from functools import reduce
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from agent.redaction import MASK
from gateway.config.home import Home
from gateway.config.problems import ConfigError, explain, unknown_setting
from gateway.config.schema import SECRET_MAPS, SECRET_NAMES, Settings, setting_names

# Its keys are model names, which have dots of their own.
_THRESHOLDS = "compression.model_thresholds."


def get_setting(home: Home, name: str | None) -> Any:
    """The value in force, or a whole section, with secrets masked."""
    found = _mask_secrets(home.load().settings.model_dump())
    if name:
        for key in _split_name(name):
            found = found.get(key)
    return found


def set_setting(home: Home, name: str, text: str) -> None:
    """Write one setting to config.yaml, or remove it if the text is empty or `null`.

    Only this setting is checked, so a file with several mistakes can be mended one by one.
    """
    removing = text.strip() in ("", "null")
    data = home.read_config()
    present = removing and is_written(name, data)  # Even a misspelt one can be removed.
    path = name.split(".") if present else _split_name(name)
    *sections, key = path
    section = data
    for step in sections:
        if not isinstance(section.get(step), dict):
            section[step] = {}
        section = section[step]
    if removing:
        section.pop(key, None)
    else:
        section[key] = _parse_value(path, text)
    home.write_config(data)


def is_written(name: str, data: Any) -> bool:
    """Whether the mapping from config.yaml has an entry under that dotted name."""
    key, _, rest = name.partition(".")
    return isinstance(data, dict) and key in data and (not rest or is_written(rest, data[key]))


def _split_name(name: str) -> list[str]:
    """The keys that lead to a setting. An unknown name is an error."""
    if name.startswith("mcp_servers."):
        return name.split(".", 1)
    if name.startswith(_THRESHOLDS) and name != _THRESHOLDS:
        return name.split(".", 2)
    if name not in setting_names():
        raise ConfigError(unknown_setting(name))
    return name.split(".")


def _parse_value(path: list[str], text: str) -> Any:
    """The value that the text stands for at that path, as the schema reads and checks it."""
    value: Any = text
    if text.lstrip().startswith("{"):
        try:
            value = YAML(typ="safe").load(text)
        except YAMLError:
            raise ConfigError("Write a mapping as '{name: value, other: value}'.") from None
    nested = reduce(lambda inner, key: {key: inner}, reversed(path), value)
    try:
        valid = Settings.model_validate(nested).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise ConfigError("\n".join(map(explain, error.errors()))) from None
    return reduce(dict.__getitem__, path, valid)


def _mask_secrets(values: dict[str, Any]) -> Any:
    masked = dict(values)
    for key, value in values.items():
        if value and key in (*SECRET_NAMES, *SECRET_MAPS):
            masked[key] = MASK
        elif isinstance(value, dict):
            masked[key] = _mask_secrets(value)
    return masked
