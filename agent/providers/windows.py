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
_OLLAMA_LOAD_SECONDS = 120
_OLLAMA_SMALLEST = 4_096


@dataclass(frozen=True)
class ModelLimits:
    window: int
    source: Source = "setting"
    max_output: int | None = None
    provisional: bool = False  # The server was out of reach, so it is worth asking again.


async def discover(endpoint: Endpoint, configured: int | None = None) -> ModelLimits:
    if configured:
        return ModelLimits(configured)
    if endpoint.server.name == "openai-codex" or endpoint.api_mode == APP_SERVER:
        return await offline_limits(endpoint)
    try:
        return await _ask_server(endpoint) or await offline_limits(endpoint)
    except ProviderError:
        return replace(await offline_limits(endpoint), provisional=True)


async def offline_limits(endpoint: Endpoint) -> ModelLimits:
    if window := route_window(endpoint):
        return ModelLimits(window, "catalogue")
    if endpoint.server.name == "openai-codex":  # The catalogue has the API's larger windows.
        return ModelLimits(_CAUTIOUS_CODEX_WINDOW, "cautious default")
    if window := await asyncio.to_thread(_look_up, endpoint):
        return ModelLimits(window, "catalogue")
    return ModelLimits(CAUTIOUS_WINDOW, "cautious default")


async def served_models(endpoint: Endpoint) -> list[Json]:
    listing = await _try(endpoint, f"{endpoint.base_url}/models")
    return [entry for entry in listing.get("data") or [] if isinstance(entry, dict)]


async def _ask_server(endpoint: Endpoint) -> ModelLimits | None:
    # A local server's model list gives what the model was trained on, not what was loaded.
    if endpoint.server.name == "custom":
        for probe in (_llama_cpp, _lm_studio, _ollama):
            if window := _tokens(await probe(endpoint, endpoint.base_url.removesuffix("/v1"))):
                return ModelLimits(window, "server")
    if endpoint.api_mode == "anthropic_messages":
        entry = await _try(endpoint, f"{endpoint.base_url}/models/{quote(endpoint.model, safe='')}")
    else:
        entry = next(
            (e for e in await served_models(endpoint) if e.get("id") == endpoint.model), {}
        )
    top = entry.get("top_provider") or {}
    windows = [_tokens(record.get(key)) for record in (entry, top) for key in _WINDOW_KEYS]
    window = min(filter(None, windows), default=None)
    max_output = _tokens(entry.get("max_tokens") or top.get("max_completion_tokens"))
    return ModelLimits(window, "server", max_output) if window else None


async def _llama_cpp(endpoint: Endpoint, root: str) -> Any:
    props = await _try(endpoint, f"{root}/props")
    return (props.get("default_generation_settings") or {}).get("n_ctx")


async def _lm_studio(endpoint: Endpoint, root: str) -> Any:
    for model in (await _try(endpoint, f"{root}/api/v1/models")).get("models") or []:
        for instance in model.get("loaded_instances") or []:
            if endpoint.model in (model.get("key"), instance.get("id")):
                return (instance.get("config") or {}).get("context_length")
    return None


async def _ollama(endpoint: Endpoint, root: str) -> Any:
    """Ollama tells the window only of a loaded model, and an empty request loads it."""
    names = (endpoint.model, f"{endpoint.model}:latest")
    for loaded in (False, True):
        running = await _try(endpoint, f"{root}/api/ps")
        if "models" not in running:
            return None
        for model in running["models"] or []:
            if model.get("name") in names or model.get("model") in names:
                return model.get("context_length") or _OLLAMA_SMALLEST
        if not loaded:
            await _try(endpoint, f"{root}/api/generate", {"model": names[0]}, _OLLAMA_LOAD_SECONDS)
    return _OLLAMA_SMALLEST


async def _try(endpoint: Endpoint, url: str, *post: Any) -> Json:
    """The server's answer, or nothing if it has no such page."""
    try:
        found = await fetch(endpoint, url, *post)
    except ProviderError as error:
        if error.kind is ErrorKind.TRANSIENT:
            raise
        return {}
    return found if isinstance(found, dict) else {}


def _tokens(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _look_up(endpoint: Endpoint) -> int | None:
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
