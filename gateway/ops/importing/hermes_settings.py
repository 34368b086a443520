"""Hermes Agent's settings that mean the same here. What is already set here is left alone."""

import json
from collections.abc import Iterator
from typing import Any

from agent.errors import ThreadkeepError
from agent.tools.mcp import McpSettings
from gateway.config.editing import is_written, set_setting
from gateway.config.home import KEY_VARIABLES, Home
from gateway.config.schema import VARIABLES, setting_names

_SHARED = ("model.", "context.", "compression.", "auxiliary.compression.", "prompt_caching.")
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
    """Yield a line for each one that is brought over or cannot be."""
    here = ours.read_config()
    for name, value in _candidates(theirs.read_config()):
        if not is_written(name, here):
            try:
                set_setting(ours, name, value if isinstance(value, str) else json.dumps(value))
                yield f"Set {name}"
            except ThreadkeepError as error:
                yield f"Left out: {error}"
    known, have = (*VARIABLES, *KEY_VARIABLES, "BRAVE_API_KEY"), ours.read_env()
    if new := {k: v for k, v in theirs.read_env().items() if k in known and k not in have}:
        ours.write_env(new)
        try:
            ours.load()
            yield from (f"Set {name}" for name in new)
        except ThreadkeepError as error:
            yield f"Mend this before the first start: {error}"


def _candidates(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    names = {name: name for name in setting_names() if name.startswith(_SHARED)} | _RENAMED
    for theirs, ours in names.items():
        value: Any = config
        for key in theirs.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value not in (None, "", {}) and (
            not isinstance(value, dict) or ours.endswith("thresholds")
        ):
            yield ours, value
    for name, server in (config.get("mcp_servers") or {}).items():
        if isinstance(server, dict) and server.get("enabled", True):
            yield (
                f"mcp_servers.{name}",
                {k: v for k, v in server.items() if k in McpSettings.model_fields},
            )
