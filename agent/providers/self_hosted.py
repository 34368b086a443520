"""Asking llama.cpp, LM Studio or Ollama about the model that it has loaded.

Their lists of models give the window that a model was trained on, and not the one that it has now.
"""

from dataclasses import dataclass

from agent.messages import Json
from agent.providers.endpoint import Endpoint
from agent.providers.http import fetch_or_empty
from agent.providers.usage import as_count

_LOAD_TIMEOUT = 120
_OLLAMA_MIN_WINDOW = 4_096
_HELLO = {"role": "user", "content": "Hi"}


@dataclass(frozen=True)
class Loaded:
    """A loaded model: its window, and whether its chat template has a place for tools."""

    window: int | None
    tools: bool = True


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
    page = f"{root}/api/v1/models"
    models = (await fetch_or_empty(endpoint, page)).get("models") or []
    is_known = any(model.get("key") == endpoint.model for model in models)
    if is_known and not (_find_instance(models, endpoint.model) or endpoint.tuning.context_length):
        hello = {"model": endpoint.model, "messages": [_HELLO], "max_tokens": 1}
        await fetch_or_empty(endpoint, f"{root}/v1/chat/completions", hello, _LOAD_TIMEOUT)
        models = (await fetch_or_empty(endpoint, page)).get("models") or []
    config = _find_instance(models, endpoint.model).get("config") or {}
    window = as_count(config.get("context_length"))
    return Loaded(window) if window else None


def _find_instance(models: list[Json], name: str) -> Json:
    for model in models:
        for instance in model.get("loaded_instances") or []:
            if name in (model.get("key"), instance.get("id")):
                return dict(instance)
    return {}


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
        await fetch_or_empty(endpoint, f"{root}/api/generate", asked, _LOAD_TIMEOUT)
        running = await fetch_or_empty(endpoint, f"{root}/api/ps")
    window = as_count(_find_running(running, endpoint.model).get("context_length"))
    return Loaded(window or _OLLAMA_MIN_WINDOW, tools)


def _find_running(running: Json, name: str) -> Json:
    names = {name, f"{name}:latest"}
    models = running.get("models") or []
    return next((each for each in models if names & {each.get("name"), each.get("model")}), {})
