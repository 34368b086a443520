"""OpenAI's models by route. A window belongs to the route, and not to the model's name."""

import re
from urllib.parse import urlsplit

from agent.providers.endpoint import Endpoint

_CODEX_WINDOW = 272_000
_CODEX_LARGE_WINDOW = 900_000
_CODEX_FAMILIES = re.compile(r"gpt-5\.[456](?![\d.])")
_GPT_55 = re.compile(r"(openai/)?gpt-5\.5(-\d{4}-\d\d-\d\d)?")
_GPT_55_WINDOWS = {"openai": 1_050_000, "openrouter": 1_050_000, "github-copilot": 400_000}
_COMPACTING_FAMILY = re.compile(r"gpt-5\.6(?![\d.])")
_COMPACTING_HOSTS = ("api.openai.com", "chatgpt.com")


def route_window(endpoint: Endpoint) -> int | None:
    """The model's window on this route, or None if the route has no figure of its own."""
    if endpoint.server.name != "openai-codex":
        is_55 = _GPT_55.fullmatch(endpoint.model)
        return _GPT_55_WINDOWS.get(endpoint.server.name) if is_55 else None
    if endpoint.model != endpoint.sent_model:
        return _CODEX_LARGE_WINDOW
    return _CODEX_WINDOW if _CODEX_FAMILIES.match(endpoint.model) else None


def is_autoraised(endpoint: Endpoint) -> bool:
    """Whether this is a Codex-route model with the small window, whose trigger may be raised."""
    return endpoint.server.name == "openai-codex" and route_window(endpoint) == _CODEX_WINDOW


def can_compact_on_server(endpoint: Endpoint) -> bool:
    """Whether the server may be asked to compact: only for certain models, on OpenAI's hosts.

    Other models fail or hang on the field, and so may a relay, whatever stands behind it.
    """
    return (
        endpoint.api_mode == "codex_responses"
        and urlsplit(endpoint.base_url).hostname in _COMPACTING_HOSTS
        and bool(_COMPACTING_FAMILY.match(endpoint.model))
    )
