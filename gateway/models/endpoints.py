"""Which server and model the settings point to."""

from dataclasses import replace
from urllib.parse import urlsplit

from agent.providers.chatgpt_login import ChatGptLogin
from agent.providers.endpoint import APP_SERVER, LARGE_SUFFIX, PROVIDERS, Endpoint
from gateway.config.home import Config
from gateway.config.problems import ConfigError
from gateway.config.schema import KEY_VARIABLES


class NoModel(ConfigError):
    """The settings lead to no model: no key is set and no provider is named."""


def main_endpoint(config: Config) -> Endpoint:
    """The endpoint that the `model` section names."""
    model = config.settings.model
    provider = _choose_provider(config) if model.provider == "auto" else model.provider
    return _build_endpoint(
        config, "model", provider, model.default, model.base_url, model.api_key, model.api_mode
    )


def chosen_endpoint(config: Config, main: Endpoint, choice: str) -> Endpoint:
    """The endpoint that /model names, as `model` or `provider:model`.

    Ollama's names have colons of their own, so only a provider's name counts as a prefix.
    """
    provider, colon, model = choice.partition(":")
    if not colon or provider not in PROVIDERS:
        provider = main.provider
        model = choice
    if "local" in (provider, main.provider):
        raise ConfigError("The embedded model is chosen with `model.provider` and `model.default`.")
    if provider == main.provider:
        return _check_alias(replace(main, model=model or main.model))
    return _build_endpoint(config, "model", provider, model)


def summary_endpoint(config: Config, main: Endpoint) -> Endpoint | None:
    """The summary model's endpoint, or None if each chat's own model writes its summaries."""
    summary = config.settings.auxiliary.compression
    provider: str = summary.provider
    if provider == "auto":
        provider = "custom" if summary.base_url else "main"
    if provider == "main" and not (summary.model or summary.base_url or summary.api_key):
        return None
    if provider == "main" or (provider == main.provider and not summary.base_url):
        other = Endpoint.of(
            main.provider,
            summary.model or main.model,
            summary.base_url or main.base_url,
            summary.api_key or main.api_key,
            main.api_mode,
        )
        return replace(other, login=None if summary.base_url else main.login, command=main.command)
    model = summary.model or (main.model if provider == "custom" else None)
    return _build_endpoint(
        config, "auxiliary.compression", provider, model, summary.base_url, summary.api_key
    )


def _choose_provider(config: Config) -> str:
    """The provider that `provider: auto` stands for.

    The first of these decides: the app-server mode, `base_url`, the prefix of `api_key`, the keys
    in the environment, a ChatGPT login. Among several keys, the one whose provider owns the model's
    name wins, and otherwise the first in the table.
    """
    model = config.settings.model
    if model.api_mode == APP_SERVER:
        return "openai-codex"
    keyed = [name for name, server in PROVIDERS.items() if server.key_variable in config.keys]
    named = [name for name in keyed if PROVIDERS[name].owns_model(model.default or "")]
    if model.base_url:
        candidates = _providers_at(model.base_url)
        # A key in the environment goes only to a server that stands in for the key's provider.
        if not model.api_key:
            candidates += named if model.default else keyed
        return candidates[0] if candidates else "custom"
    if model.api_key:
        return _provider_of_key(model.api_key)
    if not keyed and config.home.login_file.exists():
        return "openai-codex"
    if not keyed:
        raise NoModel(
            f"No model key is set. Put one of {', '.join(KEY_VARIABLES)} in the environment or in "
            f"{config.home.env_file}, or run `threadkeep setup`. For a server of your own, set "
            "`model.base_url`; for the embedded model, set `model.provider` to local."
        )
    return (named or keyed)[0]


def _providers_at(base_url: str) -> list[str]:
    """The providers whose own address has the same host."""
    host = urlsplit(base_url).hostname
    return [name for name, row in PROVIDERS.items() if urlsplit(row.base_url).hostname == host]


def _provider_of_key(key: str) -> str:
    """The provider with the longest prefix that the key has: `sk-ant-` wins over `sk-`."""
    rows = [row for row in PROVIDERS.values() if row.key_prefix and key.startswith(row.key_prefix)]
    if not rows:
        raise ConfigError("Set `model.provider` to say whose key `model.api_key` is.")
    return max(rows, key=lambda row: len(row.key_prefix)).name


def _build_endpoint(
    config: Config,
    section: str,
    provider: str,
    model: str | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    api_mode: str = "auto",
) -> Endpoint:
    """Build an endpoint with its key or login. `section` names the settings in errors."""
    if api_mode == APP_SERVER:  # Codex has its own login.
        command = config.settings.model.codex_command
        return replace(Endpoint.of(provider, model or "", api_mode=api_mode), command=command)
    if provider == "openai-codex":
        login = chatgpt_login(config)
        login.read()  # A missing login should show now.
        return _check_alias(
            replace(Endpoint.of(provider, model or "", base_url or ""), login=login)
        )
    if provider == "custom" and not base_url:
        raise ConfigError(f"`provider: custom` needs `{section}.base_url`, the server's address.")
    variable = Endpoint.of(provider, base_url=base_url or "").server.key_variable
    api_key = api_key or config.keys.get(variable)
    if variable and not api_key:
        raise ConfigError(
            f"`provider: {provider}` needs {variable}, in the environment or in "
            f"{config.home.env_file}. `threadkeep setup` asks for it and checks it."
        )
    return Endpoint.of(provider, model or "", base_url or "", api_key or "", api_mode)


def chatgpt_login(config: Config) -> ChatGptLogin:
    """The home's ChatGPT login, whether or not anyone has logged in yet."""
    return ChatGptLogin(config.home.login_file, config.settings.model.auth_url)


def _check_alias(endpoint: Endpoint) -> Endpoint:
    """Return the endpoint, unless it asks for a large window that its model does not have."""
    aliases = [name + LARGE_SUFFIX for name in endpoint.server.large_aliases]
    if aliases and endpoint.sent_model.endswith(LARGE_SUFFIX):
        raise ConfigError(
            f"There is no {endpoint.model}. The large windows are {', '.join(aliases)}."
        )
    return endpoint
