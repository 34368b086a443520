"""Which server and model the settings point to."""

import re
from dataclasses import replace
from urllib.parse import urlsplit

from agent.providers.chatgpt_login import ChatGptLogin
from agent.providers.endpoint import APP_SERVER, LARGE, PROVIDERS, Endpoint
from gateway.config.home import KEY_VARIABLES, Config
from gateway.config.problems import ConfigError

_MODEL_NAMES = {
    "anthropic": r"claude-",
    "openai": r"(gpt-|o)\d",
    "openrouter": r"(anthropic|openai|google|x-ai|deepseek|openrouter)/",
    "nous": r"Hermes-",
}
_KEY_PREFIXES = {"sk-ant-": "anthropic", "sk-or-": "openrouter", "sk-": "openai"}


class NoModel(ConfigError):
    """No key is set and no provider is named."""


def main_endpoint(config: Config) -> Endpoint:
    model = config.settings.model
    provider = _automatic(config) if model.provider == "auto" else model.provider
    return _endpoint(
        config, "model", provider, model.default, model.base_url, model.api_key, model.api_mode
    )


def chosen_endpoint(config: Config, main: Endpoint, choice: str) -> Endpoint:
    """What /model names: `model`, or `provider:model`. Ollama's names have colons of their own."""
    provider, colon, model = choice.partition(":")
    if not colon or provider not in PROVIDERS:
        provider, model = main.provider, choice
    if "local" in (provider, main.provider):
        raise ConfigError("The embedded model is chosen with `model.provider` and `model.default`.")
    if provider == main.provider:
        return _checked(replace(main, model=model or main.model))
    return _endpoint(config, "model", provider, model)


def summary_endpoint(config: Config, main: Endpoint) -> Endpoint | None:
    """None when each chat's own model is to write its summaries."""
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
    return _endpoint(
        config, "auxiliary.compression", provider, model, summary.base_url, summary.api_key
    )


def _automatic(config: Config) -> str:
    model = config.settings.model
    if model.api_mode == APP_SERVER:
        return "openai-codex"
    keyed = [name for name, server in PROVIDERS.items() if server.key_variable in config.keys]
    named = [name for name in keyed if re.match(_MODEL_NAMES[name], model.default or "")]
    if model.base_url:
        host = urlsplit(model.base_url).hostname
        known = [n for n, s in PROVIDERS.items() if urlsplit(s.base_url).hostname == host]
        # A key in the environment goes only to a server that stands in for the key's provider.
        proxied = [] if model.api_key else named if model.default else keyed
        return next(iter(known + proxied), "custom")
    if model.api_key:
        for prefix, provider in _KEY_PREFIXES.items():
            if model.api_key.startswith(prefix):
                return provider
        raise ConfigError("Set `model.provider` to say whose key `model.api_key` is.")
    if not keyed and config.home.login_file.exists():
        return "openai-codex"
    if not keyed:
        raise NoModel(
            f"No model key is set. Put one of {', '.join(KEY_VARIABLES)} in the environment or in "
            f"{config.home.env_file}, or run `threadkeep setup`. For a server of your own, set "
            "`model.base_url`; for the embedded model, set `model.provider` to local."
        )
    return (named or keyed)[0]


def _endpoint(
    config: Config,
    section: str,
    provider: str,
    model: str | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    api_mode: str = "auto",
) -> Endpoint:
    if api_mode == APP_SERVER:  # Codex has its own login.
        command = config.settings.model.codex_command
        return replace(Endpoint.of(provider, model or "", api_mode=api_mode), command=command)
    if provider == "openai-codex":
        (login := chatgpt_login(config)).read()
        return _checked(replace(Endpoint.of(provider, model or "", base_url or ""), login=login))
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
    return ChatGptLogin(config.home.login_file, config.settings.model.auth_url)


def _checked(endpoint: Endpoint) -> Endpoint:
    aliases = [name + LARGE for name in endpoint.server.large_aliases]
    if aliases and endpoint.sent_model.endswith(LARGE):
        raise ConfigError(
            f"There is no {endpoint.model}. The large windows are {', '.join(aliases)}."
        )
    return endpoint
