"""Which server and model the settings point to."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from agent.providers.chatgpt_login import ChatGptLogin
from agent.providers.endpoint import APP_SERVER, LARGE_SUFFIX, Endpoint
from agent.providers.servers import PROVIDERS, find_server, provider_name
from agent.providers.tuning import Prices, Tuning
from gateway.config.home import Config
from gateway.config.models import ModelEntry, PriceSettings
from gateway.config.problems import ConfigError
from gateway.models.addresses import read_azure_address, read_server_address
from gateway.models.auto_provider import choose_provider

_ALSO_AN_OLLAMA_MODEL = "mistral"  # So `mistral:7b` is a model and its tag.


def main_endpoint(config: Config) -> Endpoint:
    """The endpoint that the `model` section names."""
    model = config.settings.model
    return _named_endpoint(config, model.default) or _build(config, "model", model, model.default)


def ignored_settings(config: Config) -> list[str]:
    """What is set under `model` in vain, because `model.default` is a named model."""
    model = config.settings.model
    if (model.default or "").lower() not in config.settings.models:
        return []
    return [name for name in ModelEntry.model_fields if name in model.model_fields_set]


def chosen_endpoint(config: Config, main: Endpoint, choice: str) -> Endpoint:
    """The endpoint that /model or a fallback names: a named model, `model` or `provider:model`."""
    if named := _named_endpoint(config, choice):
        return named
    provider, model = _split_choice(main, choice)
    if provider == "local":
        raise ConfigError("The embedded model is chosen with `model.provider` and `model.default`.")
    if provider == main.provider:
        return _check_alias(_sibling(main, model))
    entry = ModelEntry(provider=provider, **_of_any_model(config))
    return _build(config, "model", entry, model)


def _split_choice(main: Endpoint, choice: str) -> tuple[str, str]:
    """The provider and the model in a choice.

    Ollama's names have colons of their own, so only a provider's name counts as a prefix.
    """
    prefix, colon, model = choice.partition(":")
    provider = provider_name(prefix)
    if not colon or provider not in PROVIDERS:
        return main.provider, choice
    is_tag = provider == _ALSO_AN_OLLAMA_MODEL and not PROVIDERS[provider].owns_model(model)
    if model and is_tag and main.server.self_hosted:
        return main.provider, choice
    if provider == "custom" and main.server.is_at(main.base_url):  # `auto` knew it by its host.
        return main.provider, model
    return provider, model


def summary_endpoint(config: Config, main: Endpoint) -> Endpoint | None:
    """The summary model's endpoint, or None if each chat's own model writes its summaries."""
    summary = config.settings.auxiliary.compression
    found = _named_endpoint(config, summary.model) or _unnamed_summariser(config, main)
    if found and found != main and summary.context_length:
        return replace(found, tuning=replace(found.tuning, context_length=summary.context_length))
    return found


def _unnamed_summariser(config: Config, main: Endpoint) -> Endpoint | None:
    summary = config.settings.auxiliary.compression
    provider: str = summary.provider
    if provider == "auto":
        provider = "custom" if summary.base_url else "main"
    if provider == "main" and not (summary.model or summary.base_url or summary.api_key):
        return None
    if provider in ("main", main.provider) and not summary.base_url:
        sibling = _sibling(main, summary.model)
        return replace(sibling, api_key=summary.api_key or main.api_key)
    if provider == "main":
        model = summary.model or main.model
        key = summary.api_key or main.api_key
        other = Endpoint.of(main.provider, model, summary.base_url or "", key, main.api_mode)
        return replace(other, command=main.command, **_timeouts(config.settings.model))
    entry = ModelEntry(
        provider=provider,
        base_url=summary.base_url,
        api_key=summary.api_key,
        **_of_any_model(config),
    )
    name = summary.model or (main.model if provider == "custom" else None)
    return _build(config, "auxiliary.compression", entry, name)


def _named_endpoint(config: Config, name: str | None) -> Endpoint | None:
    """The endpoint of that entry under `models`, if there is one."""
    name = (name or "").lower()
    entry = config.settings.models.get(name)
    return _build(config, f"models.{name}", entry, entry.model) if entry else None


def _sibling(main: Endpoint, model: str | None) -> Endpoint:
    """Another model on the main one's server. It has its tuning, but not its window or prices."""
    if not model or model == main.model:
        return main
    tuning = replace(main.tuning, context_length=None, prices=None)
    return replace(main, model=model, tuning=tuning, is_default=False)


def _of_any_model(config: Config) -> dict[str, Any]:
    """The settings under `model` that also hold for an unnamed model at another provider."""
    return {"vision": config.settings.model.vision, **_timeouts(config.settings.model)}


def _timeouts(entry: ModelEntry) -> dict[str, Any]:
    return entry.model_dump(include={"stall_seconds", "reply_seconds"})


def _build(config: Config, section: str, entry: ModelEntry, model: str | None) -> Endpoint:
    """Build an endpoint with its key or login. `section` names the settings in errors."""
    provider = entry.provider
    if provider == "auto":
        provider = choose_provider(config, section, entry, model or "")
    endpoint = _connect(config, section, entry, provider, model or "")
    return replace(endpoint, tuning=_tuning(section, entry), **_timeouts(entry))


def _connect(
    config: Config, section: str, entry: ModelEntry, provider: str, model: str
) -> Endpoint:
    base_url = read_server_address(entry.base_url or "")
    if provider == "azure" and urlsplit(base_url).query:  # It is a deployment's target URI.
        base_url, deployment = read_azure_address(base_url)
        model = model or deployment
    if entry.api_mode == APP_SERVER:  # Codex has its own login.
        command = config.settings.model.codex_command
        return replace(Endpoint.of(provider, model, api_mode=APP_SERVER), command=command)
    if provider == "openai-codex":
        login = chatgpt_login(config)
        login.read()  # A missing login should show now.
        return _check_alias(replace(Endpoint.of(provider, model, base_url), login=login))
    server = find_server(provider, base_url)
    if not (base_url or server.base_url or provider == "local"):
        raise ConfigError(
            f"`provider: {provider}` needs `{section}.base_url`, the server's address."
        )
    api_key = entry.api_key or config.keys.get(server.key_variable, "")
    if server.key_variable and not (api_key or server.self_hosted or entry.extra_headers):
        raise ConfigError(
            f"`provider: {provider}` needs {server.key_variable}, in the environment or in "
            f"{config.home.env_file}. `threadkeep setup` asks for it and checks it."
        )
    return Endpoint.of(provider, model, base_url, api_key, entry.api_mode)


def _tuning(section: str, entry: ModelEntry) -> Tuning:
    workspace = {"anthropic-workspace-id": entry.workspace_id} if entry.workspace_id else {}
    return Tuning(
        temperature=entry.temperature,
        max_tokens=entry.max_tokens,
        reasoning_effort=entry.reasoning_effort,
        extra_body=entry.extra_body,
        extra_headers=workspace | entry.extra_headers,
        tools=entry.tools,
        vision=entry.vision,
        context_length=entry.context_length,
        prices=_prices(section, entry.prices),
    )


def _prices(section: str, prices: PriceSettings) -> Prices | None:
    if prices == PriceSettings():
        return None
    if prices.input is None or prices.output is None:
        raise ConfigError(f"`{section}.prices` needs both `input` and `output`.")
    return Prices(prices.input, prices.output, prices.cache_read, prices.cache_write)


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
