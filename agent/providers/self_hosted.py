"""Asking llama.cpp, LM Studio or Ollama about the model that it has loaded.

Their lists of models give the window that a model was trained on, and not the one that it has now.
"""

from dataclasses import dataclass
from typing import Any

from agent.providers.endpoint import Endpoint
from agent.providers.http import fetch_or_empty
from agent.providers.usage import as_count

_OLLAMA_LOAD_TIMEOUT = 120
_MIN_WINDOW = 4_096  # What Ollama and LM Studio load unless they are told otherwise.


@dataclass(frozen=True)
class Loaded:
    """A loaded model: its window, and whether its chat template has a place for tools."""

    window: int | None
    tools: bool = True
    provisional: bool = False  # It is not loaded yet, so this is the least that it will have.


async def probe(endpoint: Endpoint) -> Loaded | None:
    """What the server has loaded, or None if it is none of the three."""
    root = endpoint.base_url.removesuffix("/v1")
    for ask in (_ask_llama_cpp, _ask_lm_studio, _ask_ollama):
        if loaded := await ask(endpoint, root):
            return loaded
    return None


async def _ask_llama_cpp(endpoint: Endpoint, root: str) -> Loaded | None:
    props = await fetch_or_empty(endpoint, f"{root}/props")
    window = as_count((props.get("default_generation_settings") or {}).get("n_ctx"))
    template = props.get("chat_template_caps") or {}
    return Loaded(window, template.get("supports_tools") is not False) if window else None


async def _ask_lm_studio(endpoint: Endpoint, root: str) -> Loaded | None:
    """LM Studio loads a model at its first request, and gives any model a way to call tools."""
    for model in (await fetch_or_empty(endpoint, f"{root}/api/v1/models")).get("models") or []:
        for instance in model.get("loaded_instances") or []:
            if endpoint.model in (model.get("key"), instance.get("id")):
                return Loaded(
                    as_count((instance.get("config") or {}).get("context_length")) or None
                )
        if endpoint.model == model.get("key"):
            return Loaded(_MIN_WINDOW, provisional=True)
    return None


async def _ask_ollama(endpoint: Endpoint, root: str) -> Loaded | None:
    """Ollama tells the window only of a loaded model, and an empty request loads it."""
    running = await fetch_or_empty(endpoint, f"{root}/api/ps")
    if "models" not in running:
        return None
    asked = {"model": endpoint.model}
    shown = await fetch_or_empty(endpoint, f"{root}/api/show", asked)
    tools = "tools" in (shown.get("capabilities") or ["tools"])
    if endpoint.tuning.context_length:
        return Loaded(None, tools)
    if not _find_running(running, endpoint.model):
        await fetch_or_empty(endpoint, f"{root}/api/generate", asked, _OLLAMA_LOAD_TIMEOUT)
        running = await fetch_or_empty(endpoint, f"{root}/api/ps")
    window = as_count(_find_running(running, endpoint.model).get("context_length"))
    return Loaded(window or _MIN_WINDOW, tools)


def _find_running(running: dict[str, Any], name: str) -> dict[str, Any]:
    names = {name, f"{name}:latest"}
    models = running.get("models") or []
    return next((each for each in models if names & {each.get("name"), each.get("model")}), {})
