"""Hermes Agent's settings that mean the same here. What is already set here is left alone."""

import json
from collections.abc import Iterator
from typing import Any

from agent.errors import ThreadkeepError
from agent.tools.mcp import McpSettings
from gateway.config.editing import is_written, set_setting
from gateway.config.home import Home
from gateway.config.schema import ALL_KEY_VARIABLES, VARIABLES, setting_names

_SHARED_SECTIONS = (
    "model.",
    "context.",
    "compression.",
    "auxiliary.compression.",
    "prompt_caching.",
)
_RENAMED = {
    "model": "model.default",
    "model.model": "model.default",
    "timezone": "chat.timezone",
    "platforms.telegram.token": "telegram.token",
    "platforms.telegram.extra.base_url": "telegram.base_url",
    "platforms.telegram.extra.base_file_url": "telegram.base_file_url",
    "platforms.discord.token": "discord.token",
}


def bring_settings(theirs: Home, ours: Home) -> Iterator[str]:
    """Copy the settings and variables over, and yield a line for each that is or cannot be."""
    yield from _copy_config(theirs, ours)
    yield from _copy_variables(theirs, ours)


def _copy_config(theirs: Home, ours: Home) -> Iterator[str]:
    existing = ours.read_config()
    for name, value in _find_settings(theirs.read_config()):
        if is_written(name, existing):
            continue
        try:
            set_setting(ours, name, value if isinstance(value, str) else json.dumps(value))
            yield f"Set {name}"
        except ThreadkeepError as error:
            yield f"Left out: {error}"


def _copy_variables(theirs: Home, ours: Home) -> Iterator[str]:
    unset = {*VARIABLES, *ALL_KEY_VARIABLES} - ours.read_env().keys()
    new = {name: value for name, value in theirs.read_env().items() if name in unset}
    if not new:
        return
    ours.write_env(new)
    try:
        ours.load()
        yield from (f"Set {name}" for name in new)
    except ThreadkeepError as error:
        yield f"Mend this before the first start: {error}"


def _find_settings(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each value in Hermes's config.yaml that we have a setting for, under our name."""
    names = {name: name for name in setting_names() if name.startswith(_SHARED_SECTIONS)} | _RENAMED
    for theirs, ours in names.items():
        value: Any = config
        for key in theirs.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        is_section = isinstance(value, dict) and not ours.endswith("thresholds")
        if value not in (None, "", {}) and not is_section:
            yield ours, value
    for name, server in (config.get("mcp_servers") or {}).items():
        if isinstance(server, dict) and server.get("enabled", True):
            known = {key: value for key, value in server.items() if key in McpSettings.model_fields}
            yield f"mcp_servers.{name}", known
