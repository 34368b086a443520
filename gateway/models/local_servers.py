"""Finding the model servers that are running on this machine."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace

import httpx

from agent.http import async_client
from agent.providers.listing import ListedModel, chat_names
from agent.providers.servers import PROVIDERS
from gateway.models.addresses import read_ollama_host

# Where to look in place of the usual ports, as `ollama=URL,vllm=URL`. With `none`, nowhere.
ADDRESSES_VARIABLE = "THREADKEEP_LOCAL_SERVERS"

_PROBE_TIMEOUT = 2


@dataclass(frozen=True)
class LocalServer:
    """A program that serves models, and where it listens."""

    label: str
    provider: str
    base_url: str
    owner: str = ""  # How its list signs each model, where other programs use the same port.
    models: tuple[str, ...] = ()  # Those that can chat.


# In the order in which they are offered.
USUAL_SERVERS = {
    "ollama": LocalServer("Ollama", "ollama", PROVIDERS["ollama"].base_url),
    "lmstudio": LocalServer("LM Studio", "lmstudio", PROVIDERS["lmstudio"].base_url),
    "llama.cpp": LocalServer("llama.cpp", "custom", "http://localhost:8080/v1", "llamacpp"),
    "vllm": LocalServer("vLLM", "custom", "http://localhost:8000/v1", "vllm"),
}


async def find_local_servers(variables: Mapping[str, str]) -> list[LocalServer]:
    """The servers that answer, those with a model first. All are asked at once, with no key."""
    found = await asyncio.gather(*map(_probe, _candidates(variables)))
    return sorted(filter(None, found), key=lambda server: not server.models)


async def demands_key(base_url: str) -> bool:
    """Whether the server refuses to list its models without a key."""
    response = await _get_list(base_url)
    return response is not None and response.status_code in (401, 403)


def _candidates(variables: Mapping[str, str]) -> list[LocalServer]:
    addresses = {name: server.base_url for name, server in USUAL_SERVERS.items()}
    if written := variables.get(ADDRESSES_VARIABLE):
        pairs = [entry.strip().partition("=") for entry in written.split(",")]
        addresses = {name: address.rstrip("/") for name, _, address in pairs}
    if host := variables.get("OLLAMA_HOST"):
        addresses["ollama"] = read_ollama_host(host)
    return [
        replace(server, base_url=addresses[name])
        for name, server in USUAL_SERVERS.items()
        if addresses.get(name)
    ]


async def _probe(server: LocalServer) -> LocalServer | None:
    """The server with its models, or None unless what listens there has a list of models."""
    response = await _get_list(server.base_url)
    try:
        page = response.json() if response is not None and response.is_success else None
    except (ValueError, RecursionError):
        return None
    match page:
        case {"object": "list", "data": None}:  # Ollama, before its first model.
            return server
        case {"data": list(entries)}:
            listed = [ListedModel.read(entry) for entry in entries if isinstance(entry, dict)]
        case _:
            return None
    if server.owner and not any(model.owner == server.owner for model in listed):
        server = replace(server, label="A model server")
    return replace(server, models=tuple(filter(None, chat_names(listed))))


async def _get_list(base_url: str) -> httpx.Response | None:
    """The answer to a request for the list of models, or None if none comes in time."""
    try:
        async with async_client() as client, asyncio.timeout(_PROBE_TIMEOUT):
            return await client.get(f"{base_url}/models")
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError):
        return None
