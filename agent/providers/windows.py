"""Finding a model's window: the setting, else the server, else a catalogue, else caution."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import quote

from agent.messages import Json
from agent.providers.endpoint import APP_SERVER, Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.http import fetch
from agent.providers.routes import route_window

CAUTIOUS_WINDOW = 32_000
_CAUTIOUS_CODEX_WINDOW = 128_000

Source = Literal["setting", "server", "catalogue", "cautious default"]

# `max_tokens` is missing on purpose: it is the longest reply, not the window.
_WINDOW_KEYS = ("max_input_tokens", "max_model_len", "context_length", "context_window")
_OLLAMA_LOAD_TIMEOUT = 120
_OLLAMA_MIN_WINDOW = 4_096


@dataclass(frozen=True)
class ModelLimits:
    """A model's window and longest reply, in tokens, and where the window's figure came from."""

    window: int
    source: Source = "setting"
    max_output: int | None = None
    provisional: bool = False  # The server was out of reach, so it is worth asking again.


async def discover(endpoint: Endpoint, configured: int | None = None) -> ModelLimits:
    """Find a model's limits: from the setting, else from the server, else offline."""
    if configured:
        return ModelLimits(configured)
    if endpoint.server.name == "openai-codex" or endpoint.api_mode == APP_SERVER:
        return await offline_limits(endpoint)
    try:
        return await _ask_server(endpoint) or await offline_limits(endpoint)
    except ProviderError:
        return replace(await offline_limits(endpoint), provisional=True)


async def offline_limits(endpoint: Endpoint) -> ModelLimits:
    """A model's limits without asking its server: by route, by catalogue, or a cautious default."""
    if window := route_window(endpoint):
        return ModelLimits(window, "catalogue")
    if endpoint.server.name == "openai-codex":  # The catalogue has the API's larger windows.
        return ModelLimits(_CAUTIOUS_CODEX_WINDOW, "cautious default")
    if window := await asyncio.to_thread(_look_up_in_catalogue, endpoint):
        return ModelLimits(window, "catalogue")
    return ModelLimits(CAUTIOUS_WINDOW, "cautious default")


async def served_models(endpoint: Endpoint) -> list[Json]:
    """The entries of the server's model list. There are none if it has no such list."""
    listing = await _fetch_or_empty(endpoint, f"{endpoint.base_url}/models")
    return [entry for entry in listing.get("data") or [] if isinstance(entry, dict)]


async def _ask_server(endpoint: Endpoint) -> ModelLimits | None:
    """The limits that the server states, or None. Of several windows, the smallest counts."""
    # A local server's model list gives what the model was trained on, not what was loaded.
    if endpoint.server.name == "custom":
        root = endpoint.base_url.removesuffix("/v1")
        for probe in (_probe_llama_cpp, _probe_lm_studio, _probe_ollama):
            if window := _as_token_count(await probe(endpoint, root)):
                return ModelLimits(window, "server")
    if endpoint.api_mode == "anthropic_messages":
        entry = await _fetch_or_empty(
            endpoint, f"{endpoint.base_url}/models/{quote(endpoint.model, safe='')}"
        )
    else:
        served = await served_models(endpoint)
        entry = next((each for each in served if each.get("id") == endpoint.model), {})
    top = entry.get("top_provider") or {}
    windows = [_as_token_count(record.get(key)) for record in (entry, top) for key in _WINDOW_KEYS]
    window = min(filter(None, windows), default=None)
    max_output = _as_token_count(entry.get("max_tokens") or top.get("max_completion_tokens"))
    return ModelLimits(window, "server", max_output) if window else None


async def _probe_llama_cpp(endpoint: Endpoint, root: str) -> Any:
    """The window that llama.cpp has loaded, or None if this is another server."""
    props = await _fetch_or_empty(endpoint, f"{root}/props")
    return (props.get("default_generation_settings") or {}).get("n_ctx")


async def _probe_lm_studio(endpoint: Endpoint, root: str) -> Any:
    """The window that LM Studio has loaded, or None if this is another server."""
    for model in (await _fetch_or_empty(endpoint, f"{root}/api/v1/models")).get("models") or []:
        for instance in model.get("loaded_instances") or []:
            if endpoint.model in (model.get("key"), instance.get("id")):
                return (instance.get("config") or {}).get("context_length")
    return None


async def _probe_ollama(endpoint: Endpoint, root: str) -> Any:
    """The window that Ollama has loaded, or None if this is another server.

    Ollama tells the window only of a loaded model, and an empty request loads it.
    """
    names = (endpoint.model, f"{endpoint.model}:latest")
    for loaded in (False, True):
        running = await _fetch_or_empty(endpoint, f"{root}/api/ps")
        if "models" not in running:
            return None
        for model in running["models"] or []:
            if model.get("name") in names or model.get("model") in names:
                return model.get("context_length") or _OLLAMA_MIN_WINDOW
        if not loaded:
            await _fetch_or_empty(
                endpoint, f"{root}/api/generate", {"model": names[0]}, _OLLAMA_LOAD_TIMEOUT
            )
    return _OLLAMA_MIN_WINDOW


async def _fetch_or_empty(endpoint: Endpoint, url: str, *post: Any) -> Json:
    """The server's JSON object, or an empty one if it has no such page. An outage is raised."""
    try:
        found = await fetch(endpoint, url, *post)
    except ProviderError as error:
        if error.kind is ErrorKind.TRANSIENT:
            raise
        return {}
    return found if isinstance(found, dict) else {}


def _as_token_count(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _look_up_in_catalogue(endpoint: Endpoint) -> int | None:
    """The window in genai-prices: under this provider, or else by the bare name under any."""
    from genai_prices.data_snapshot import get_snapshot

    name = endpoint.model
    for provider, model in [(endpoint.server.name, name), (None, name.rpartition("/")[2])]:
        try:
            _, found = get_snapshot().find_provider_model(model, None, provider, None)
        except LookupError:
            continue
        if found.context_window:
            return found.context_window
    return None
