"""Finding a model's window: the setting, else the server, else a catalogue, else caution."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import quote

from agent.providers import self_hosted
from agent.providers.endpoint import APP_SERVER, Endpoint
from agent.providers.errors import ProviderError
from agent.providers.http import fetch_or_empty
from agent.providers.list_prices import find_relative, provider_at
from agent.providers.listing import ListedModel, find_listed, list_models
from agent.providers.routes import route_window

CAUTIOUS_WINDOW = 32_000
_CAUTIOUS_CODEX_WINDOW = 128_000

Source = Literal["setting", "server", "catalogue", "relative", "cautious default", "allowance"]


@dataclass(frozen=True)
class ModelLimits:
    """A model's window and longest reply, in tokens, and where the window's figure came from."""

    window: int
    source: Source = "setting"
    max_output: int | None = None
    provisional: bool = False  # The server was out of reach, so it is worth asking again.
    tools: bool = True  # False if the server says that the model cannot call them.


async def discover(endpoint: Endpoint) -> ModelLimits:
    """Find a model's limits: from the setting, else from the server, else offline."""
    if window := endpoint.tuning.context_length:
        return ModelLimits(window, tools=await _takes_tools(endpoint))
    is_settled = endpoint.server.name == "openai-codex" and route_window(endpoint)
    if is_settled or endpoint.api_mode == APP_SERVER:
        return await offline_limits(endpoint)
    try:
        return await _ask_server(endpoint)
    except ProviderError:
        return await provisional_limits(endpoint)


async def provisional_limits(endpoint: Endpoint) -> ModelLimits:
    """What to go by while the server is out of reach."""
    window = endpoint.tuning.context_length
    limits = ModelLimits(window) if window else await offline_limits(endpoint)
    return replace(limits, provisional=True)


async def offline_limits(endpoint: Endpoint) -> ModelLimits:
    """A model's limits without asking its server: by route, by catalogue, or a cautious default."""
    if window := route_window(endpoint):
        return ModelLimits(window, "catalogue")
    if endpoint.server.name == "openai-codex":  # The catalogue has the API's larger windows.
        return ModelLimits(_CAUTIOUS_CODEX_WINDOW, "cautious default")
    if window := await asyncio.to_thread(_look_up_in_catalogue, endpoint):
        return ModelLimits(window, "catalogue")
    if window := await asyncio.to_thread(_window_of_relative, endpoint):
        return ModelLimits(window, "relative")
    return ModelLimits(CAUTIOUS_WINDOW, "cautious default")


async def _takes_tools(endpoint: Endpoint) -> bool:
    """Whether tools are worth offering. llama.cpp would drop them without a word."""
    with suppress(ProviderError):
        if endpoint.server.self_hosted and (loaded := await self_hosted.probe(endpoint)):
            return loaded.tools
    return True


async def _ask_server(endpoint: Endpoint) -> ModelLimits:
    """The limits that the server states, and the offline figure for a window that it does not."""
    loaded = await self_hosted.probe(endpoint) if endpoint.server.self_hosted else None
    if loaded and loaded.window:
        return ModelLimits(loaded.window, "server", tools=loaded.tools)
    entry = await _find_entry(endpoint) or ListedModel(endpoint.model)
    limits = ModelLimits(entry.window, "server") if entry.window else await offline_limits(endpoint)
    max_output = entry.max_output if entry.window else None
    return replace(limits, max_output=max_output, tools=entry.tools is not False)


async def _find_entry(endpoint: Endpoint) -> ListedModel | None:
    if endpoint.api_mode == "anthropic_messages":  # Its own page also knows a model's aliases.
        url = f"{endpoint.base_url}/models/{quote(endpoint.model, safe='')}"
        return ListedModel.read(await fetch_or_empty(endpoint, url))
    listed = await list_models(endpoint)
    without_variant = endpoint.model.partition(":")[0]  # Such as OpenRouter's `:nitro`.
    return find_listed(listed, endpoint.model) or find_listed(listed, without_variant)


def _look_up_in_catalogue(endpoint: Endpoint) -> int | None:
    """The window in genai-prices: under this provider, or else by the bare name under any."""
    from genai_prices.data_snapshot import get_snapshot

    name = endpoint.model
    own = provider_at(endpoint.base_url) or endpoint.server.catalogue_id or endpoint.server.name
    for provider, model in [(own, name), (None, name.rpartition("/")[2])]:
        try:
            _, found = get_snapshot().find_provider_model(model, None, provider, None)
        except LookupError:
            continue
        if found.context_window:
            return found.context_window
    return None


def _window_of_relative(endpoint: Endpoint) -> int | None:
    """For a hosted model that is newer than the catalogue, the window of its nearest relative."""
    if endpoint.server.self_hosted:
        return None
    relative = find_relative(endpoint.server.catalogue_id or endpoint.server.name, endpoint.model)
    return relative.window if relative else None
