"""The first step of `threadkeep setup`: a provider, its address, its key and a model.

Scripts pipe their answers in, so a provider's questions keep their number and order whatever its
server says. Only a demand for a key or a workspace adds one.
"""

import asyncio
import os
import sys
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import TypeVar

from agent.errors import Cure, ThreadkeepError
from agent.providers.connections import close_connections
from agent.providers.endpoint import APP_SERVER, Endpoint
from agent.providers.error_patterns import WORKSPACE
from agent.providers.errors import ProviderError
from agent.providers.families import successors
from agent.providers.listing import (
    ListedModel,
    chat_names,
    choose_default,
    describe_alternatives,
    find_listed,
    list_models,
    with_default_model,
)
from agent.providers.model import Model
from agent.providers.servers import PROVIDERS, Server, provider_name
from agent.providers.windows import CAUTIOUS_WINDOW, ModelLimits
from agent.redaction import hide_known
from gateway.cli.login import run_login
from gateway.cli.model_changes import ModelChanges
from gateway.cli.prompts import ask, ask_secret
from gateway.config.home import Config, Home
from gateway.config.models import ModelSettings
from gateway.config.problems import ConfigError
from gateway.config.references import variables_in
from gateway.models.addresses import read_azure_address, read_server_address
from gateway.models.auto_provider import NoModel
from gateway.models.choices import SAY_OK, refuse_if_list_is_final
from gateway.models.describe import pluralise
from gateway.models.endpoints import main_endpoint
from gateway.models.local_servers import (
    USUAL_SERVERS,
    LocalServer,
    demands_key,
    find_local_servers,
)

T = TypeVar("T")

# The usual cures send people to /model, or to `threadkeep setup`, where they already are.
CURES = {
    Cure.CHECK_KEY: Cure.CHECK_KEY.value,
    Cure.CHECK_MODEL: Cure.CHECK_MODEL.value,
    Cure.CHOOSE_MODEL: "Try again with one of those.",
    Cure.NAME_MODEL: "Try again, and type a model's name.",
}

_SKIP = "skip"
_MAX_SHOWN_MODELS = 8
_HOW_TO_GET_A_MODEL = {
    "ollama": "Run `ollama pull qwen3`, or pull another that can call tools.",
    "lmstudio": "Download one in LM Studio, or with `lms get`.",
}


def set_up_model(home: Home) -> None:
    """Ask for a provider and all that it needs, have its model answer, and save the answers."""
    changes = ModelChanges(home.load())
    current = _current_provider(changes.config)
    running = asyncio.run(find_local_servers({**home.read_env(), **os.environ}))
    for found in running:
        print(_describe_running(found))
    answer = _ask_provider(current, running)
    if not answer:
        return
    provider = USUAL_SERVERS[answer].provider if answer in USUAL_SERVERS else answer
    ModelSettings.model_validate({"provider": provider})  # Refuse a wrong name before asking on.
    server = PROVIDERS.get(provider, PROVIDERS["custom"])

    named = changes.config.settings.model.default or ""
    if provider == current and named.lower() in changes.config.settings.models:
        print(f"The model is `models.{named.lower()}`. Change it with `threadkeep config set`.")
        return
    _choose_provider(changes, current, provider)
    if provider == "azure":
        _ask_about_azure(changes)
    else:
        if server.self_hosted and provider != "auto":
            _ask_address(changes, server, _usual_address(answer, running))
        _ask_credentials(changes, server)
        _ask_model(changes, server)
    _check(changes)
    changes.save(server.key_variable)


# The provider


def _current_provider(config: Config) -> str:
    """The provider that the settings lead to, even if it lacks something. Empty if none."""
    try:
        return main_endpoint(config).provider
    except NoModel:
        return ""
    except ThreadkeepError:
        return config.settings.model.provider


def _describe_running(server: LocalServer) -> str:
    found = f"{server.label} is running at {server.base_url}"
    if server.models:
        models = pluralise(len(server.models), "model")
        return f"{found}, with {models}. Its provider is {server.provider}."
    return f"{found}, but has no model yet. {_HOW_TO_GET_A_MODEL.get(server.provider, 'Load one.')}"


def _ask_provider(current: str, running: Sequence[LocalServer]) -> str:
    """The name of a provider or of a usual server. Empty if the step is skipped.

    A running server is the default only at a terminal. A script's empty line skips the step, and
    must do so on every machine, or its bot token would be taken for an address.
    """
    default = current
    if running and not current and sys.stdin.isatty():
        default = running[0].provider
        print(f"Enter chooses {default}, and `{_SKIP}` leaves the model for later.")
    answer = provider_name(ask(f"Model provider ({', '.join(PROVIDERS)})", default) or default)
    return "" if answer == _SKIP else answer


def _choose_provider(changes: ModelChanges, current: str, provider: str) -> None:
    """Note the provider, and drop what belongs to another."""
    old = changes.config.settings.model
    owns_model = provider in PROVIDERS and PROVIDERS[provider].owns_model(old.default or "")
    if current and provider != current:
        changes.leave_provider()
    elif not (current or owns_model):
        changes.dropped.add("default")
    is_from_variable = provider == current and variables_in(changes.kept("provider"))
    if provider != old.provider and not is_from_variable:
        changes.answers["provider"] = provider


# Its address and its key


def _usual_address(answer: str, running: Sequence[LocalServer]) -> str:
    """Where the server that the user has named is running, or else where it usually is."""
    usual = USUAL_SERVERS.get(answer)
    if usual:
        found = (each for each in running if each.label == usual.label)
        return next(found, usual).base_url
    if answer != "custom":
        return PROVIDERS[answer].base_url
    return next(iter(running), USUAL_SERVERS["ollama"]).base_url


def _ask_address(changes: ModelChanges, server: Server, usual: str) -> None:
    kept = changes.kept("base_url")
    if typed := ask("Server address", kept or usual):
        changes.answers["base_url"] = typed if variables_in(typed) else read_server_address(typed)
    elif not kept and usual != server.base_url:
        changes.answers["base_url"] = usual


def _ask_credentials(changes: ModelChanges, server: Server) -> None:
    """Log in, or ask for a key. Ollama and LM Studio are asked whether they want one."""
    if server.name == "openai-codex":
        home = changes.config.home
        if not (home.login_file.exists() or _is_app_server(changes)):
            run_login(home)
    elif server.name == "custom":
        _ask_key(changes, "API key, if it needs one")
    elif server.self_hosted:
        address = changes.endpoint().base_url
        if address.startswith("https://") or asyncio.run(demands_key(address)):
            _ask_key(changes, f"{server.key_variable}, if it needs one")
    elif server.key_variable:
        _ask_key(changes, server.key_variable)


def _is_app_server(changes: ModelChanges) -> bool:
    """Whether the Codex program, which has its own login, runs the turns."""
    is_set = changes.config.settings.model.api_mode == APP_SERVER
    return is_set and "api_mode" not in changes.dropped


def _ask_key(changes: ModelChanges, question: str) -> None:
    if key := ask_secret(question):
        changes.answers["api_key"] = key


def _ask_about_azure(changes: ModelChanges) -> None:
    """Ask for the address, the key and the deployment, whose name a target URI holds."""
    server = PROVIDERS["azure"]
    kept = changes.kept("base_url")
    typed = ask("Endpoint or target URI, from the Azure portal", kept)
    deployment = ""
    if variables_in(typed):
        changes.answers["base_url"] = typed
    elif typed or not kept:
        changes.answers["base_url"], deployment = read_azure_address(typed)
    _ask_key(changes, server.key_variable)

    default = deployment or changes.kept("default") or server.default_model
    answer = ask("Deployment", default) or default
    if answer != changes.kept("default"):
        changes.answers["default"] = answer


# Its model


def _ask_model(changes: ModelChanges, server: Server) -> None:
    """Show some of the server's models, and ask for one. Enter keeps the old one, if any."""
    kept = changes.kept("default")
    default = kept or server.default_model
    # An address or a key that is wrong is reported by the check, after this last question.
    with suppress(ThreadkeepError, ValueError):
        endpoint = changes.endpoint()
        listed = _run(list_models(endpoint))
        default = kept or choose_default(listed, endpoint)
        for line in _describe_models(listed, endpoint, endpoint.model if kept else default):
            print(hide_known(line))
    if typed := ask("Model", default):
        changes.answers["default"] = typed


def _describe_models(listed: Sequence[ListedModel], endpoint: Endpoint, default: str) -> list[str]:
    """Some of the models, the default's family first, and successors if it is not among them."""
    names = chat_names(listed)
    if not names:
        cure = _HOW_TO_GET_A_MODEL.get(endpoint.provider)
        return [f"{endpoint.server.label} lists no model that can chat. {cure}"] if cure else []
    shown = list(dict.fromkeys([*successors(default, names), *names]))[:_MAX_SHOWN_MODELS]
    more = f", and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    lines = [f"It offers {', '.join(shown)}{more}."]
    if not endpoint.is_default and not find_listed(listed, endpoint.sent_model):
        offer = describe_alternatives(listed, endpoint.sent_model)
        lines.append(f"! {default} is not among its models. {offer}")
    return lines


# The check


def _check(changes: ModelChanges) -> None:
    """Have the model answer, and name it in the settings if its server's default could change."""
    endpoint = changes.endpoint()
    if endpoint.api_mode in ("embedded", APP_SERVER):
        print("`threadkeep doctor` tries this model.")
        return
    try:
        name = _run(_get_answer(endpoint))
    except ProviderError as error:
        if not WORKSPACE.search(f"{error.complaint} {error}"):
            raise
        workspace = ask("This key needs a workspace id (wrkspc_…), from the Claude Console")
        if not workspace:
            raise
        changes.answers["workspace_id"] = workspace
        name = _run(_get_answer(changes.endpoint()))
    print(f"✓ {name} answers.")
    if endpoint.is_default and endpoint.server.self_hosted:  # The next download could displace it.
        changes.answers["default"] = name


async def _get_answer(endpoint: Endpoint) -> str:
    """Have the model answer once, and return its name."""
    cure = _HOW_TO_GET_A_MODEL.get(endpoint.provider)
    if cure and endpoint.is_default and not chat_names(await list_models(endpoint)):
        raise ConfigError(f"{endpoint.server.label} has no model to chat with. {cure}")
    endpoint = await with_default_model(endpoint)
    if endpoint.provider == "lmstudio":
        refuse_if_list_is_final(endpoint, await list_models(endpoint))
    await Model(endpoint, ModelLimits(CAUTIOUS_WINDOW)).complete(SAY_OK)
    return endpoint.model


def _run(request: Awaitable[T]) -> T:
    """Wait for a request to a model server, between two questions."""

    async def run_and_close() -> T:
        try:
            return await request
        finally:
            await close_connections()

    return asyncio.run(run_and_close())
