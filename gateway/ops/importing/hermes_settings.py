"""Hermes Agent's settings that mean the same here. What is already set here is left alone."""

import json
from collections.abc import Iterator
from typing import Any

from agent.errors import ThreadkeepError
from agent.tools.mcp import McpSettings
from gateway.config.editing import is_written, set_setting
from gateway.config.home import Home
from gateway.config.names import entry_type, is_section, type_at
from gateway.config.network import NETWORK_VARIABLES
from gateway.config.references import variables_in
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
    "model.default_headers": "model.extra_headers",
    "agent.reasoning_effort": "model.reasoning_effort",
    "timezone": "chat.timezone",
    "platforms.telegram.token": "telegram.token",
    "platforms.telegram.extra.base_url": "telegram.base_url",
    "platforms.telegram.extra.base_file_url": "telegram.base_file_url",
    "platforms.discord.token": "discord.token",
}


def bring_settings(theirs: Home, ours: Home) -> Iterator[str]:
    """Copy the settings and variables over, and yield a line for each that is or cannot be."""
    variables = theirs.read_env()
    wanted = {*VARIABLES, *ALL_KEY_VARIABLES, *NETWORK_VARIABLES}
    for name, value in _find_settings(theirs.read_config()):
        if is_written(name, ours.read_config()):
            continue
        text = (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )
        try:
            set_setting(ours, name, text, variables)
        except ThreadkeepError as error:
            yield f"Left out: {error}"
        else:
            wanted |= {variable.upper() for variable in variables_in(text)}
            yield f"Set {name}"
    yield from _copy_variables(
        {name: variables[name] for name in variables if name in wanted}, ours
    )
    try:
        yield from ours.load().warnings
    except ThreadkeepError as error:
        yield f"Mend this before the first start: {error}"


def _copy_variables(variables: dict[str, str], ours: Home) -> Iterator[str]:
    present = ours.read_env()
    new = {name: value for name, value in variables.items() if name not in present}
    if new:
        ours.write_env(new)
    yield from (f"Set {name}" for name in new)


def _find_settings(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each value in Hermes's config.yaml that we have a setting for, under our name."""
    names = {name: name for name in setting_names() if name.startswith(_SHARED_SECTIONS)} | _RENAMED
    for theirs, ours in names.items():
        value: Any = config
        for key in theirs.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        kind = type_at(ours.split("."))
        is_theirs_a_section = isinstance(value, dict) and not entry_type(kind)
        if value not in (None, "", {}) and not is_theirs_a_section and not is_section(kind):
            yield ours, value
    for name, server in (config.get("mcp_servers") or {}).items():
        if isinstance(server, dict) and server.get("enabled", True):
            known = {key: value for key, value in server.items() if key in McpSettings.model_fields}
            yield f"mcp_servers.{name}", known
