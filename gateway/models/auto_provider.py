"""The provider that `provider: auto` stands for."""

from agent.providers.endpoint import APP_SERVER
from agent.providers.servers import PROVIDERS, Server, find_server
from gateway.config.home import Config
from gateway.config.models import ModelEntry
from gateway.config.problems import ConfigError


class NoModel(ConfigError):
    """The settings lead to no model: no key is set and no provider is named."""


def choose_provider(config: Config, section: str, entry: ModelEntry, model: str) -> str:
    """The provider for these settings. `section` names them in errors.

    The first of these decides: the app-server mode, `base_url`, the prefix of `api_key`, and the
    keys in the environment with any ChatGPT login. Among several of those, the one whose provider
    owns the model's name wins, and otherwise the first in the table.
    """
    if entry.api_mode == APP_SERVER:
        return "openai-codex"
    usable = [row for row in PROVIDERS.values() if _has_credentials(config, row)]
    owners = [row for row in usable if row.owns_model(model)]
    if entry.base_url:
        server = find_server("custom", entry.base_url)
        if server.base_url and server.name in PROVIDERS:
            return server.name
        if server.domains and server.key_variable in config.keys:
            return "custom"  # That finds the key by the host.
        # A key in the environment goes only to a server that stands in for the key's provider.
        relayed = [row for row in (owners if model else usable) if row.relayed]
        may_be_relay = section == "model" and not entry.api_key
        return relayed[0].name if relayed and may_be_relay else "custom"
    if entry.api_key:
        return _provider_of_key(section, entry.api_key)
    if not usable:
        variables = [r.key_variable for r in PROVIDERS.values() if r.base_url and _needs_key(r)]
        raise NoModel(
            f"No model key is set. Put one of {', '.join(variables)} in the environment or in "
            f"{config.home.env_file}, or run `threadkeep setup`. For a server of your own, set "
            "`model.base_url`; for the embedded model, set `model.provider` to local."
        )
    return (owners or usable)[0].name


def _needs_key(row: Server) -> bool:
    return bool(row.key_variable) and not row.self_hosted


def _has_credentials(config: Config, row: Server) -> bool:
    """Whether the home and the environment hold all that it takes to call the provider."""
    if row.name == "openai-codex":
        return config.home.login_file.exists()
    return bool(row.base_url) and _needs_key(row) and row.key_variable in config.keys


def _provider_of_key(section: str, key: str) -> str:
    """The provider with the longest prefix that the key has: `sk-ant-` wins over `sk-`."""
    rows = [row for row in PROVIDERS.values() if row.key_prefix and key.startswith(row.key_prefix)]
    if not rows:
        raise ConfigError(f"Set `{section}.provider` to say whose key `{section}.api_key` is.")
    return max(rows, key=lambda row: len(row.key_prefix)).name
