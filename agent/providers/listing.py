"""The models that a server offers, from its own list."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from agent.errors import Cure
from agent.messages import Json
from agent.providers.endpoint import APP_SERVER, Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.families import parse_name, successors
from agent.providers.http import fetch_or_empty
from agent.providers.usage import as_count

# ChatGPT leaves out the models that are newer than the Codex version which it is told.
_QUERIES = {"openai-codex": "?client_version=99.0.0", "anthropic": "?limit=1000"}
# `max_tokens` is missing on purpose: it is the longest reply, not the window.
_WINDOW_KEYS = (
    "max_input_tokens",
    "max_model_len",
    "context_length",
    "context_window",
    "max_context_length",
)
_OUTPUT_KEYS = ("max_tokens", "max_output_tokens", "max_completion_tokens")
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|whisper|transcri|tts|speech|audio|voice|realtime|-live|image|imagen|imagine|"
    r"dall-e|video|sora|veo-|moderation|guard|ocr|orpheus|^(text-)?(babbage|davinci)|\bbge-|"
    r"all-minilm",
    re.IGNORECASE,
)
_MAX_ENTRIES = 2_000
MAX_NAME_CHARS = 200
_MAX_SUGGESTIONS = 5


@dataclass(frozen=True)
class ListedModel:
    """An entry of a server's list of models. What the list does not say is None."""

    name: str
    aliases: tuple[str, ...] = ()
    window: int | None = None
    max_output: int | None = None
    tools: bool | None = None
    chats: bool = True  # It is for chatting, and is not hidden.
    priority: int | None = None  # The lowest is the server's own default.
    owner: str = ""

    @classmethod
    def read(cls, entry: Json) -> "ListedModel":
        name = str(entry.get("id") or entry.get("slug") or "").removeprefix("models/")
        records = [entry, _object(entry.get("top_provider"))]
        can = _object(entry.get("capabilities"))
        parameters = entry.get("supported_parameters")
        aliases = entry.get("aliases")
        return cls(
            name=name,
            aliases=tuple(map(str, aliases)) if isinstance(aliases, list) else (),
            window=_smallest(records, _WINDOW_KEYS),
            max_output=_smallest(records, _OUTPUT_KEYS),
            tools="tools" in parameters if parameters else can.get("function_calling"),
            chats=not _NOT_FOR_CHAT.search(name)
            and can.get("completion_chat") is not False
            and entry.get("visibility", "list") == "list",
            priority=entry["priority"] if isinstance(entry.get("priority"), int) else None,
            owner=str(entry.get("owned_by") or ""),
        )


async def list_models(endpoint: Endpoint) -> list[ListedModel]:
    """The server's list, its own preference first. It is empty if there is none to go by.

    An outage is raised.
    """
    if not endpoint.server.lists_models or endpoint.api_mode in (APP_SERVER, "embedded"):
        return []
    url = f"{endpoint.base_url}/models{_QUERIES.get(endpoint.server.name, '')}"
    page = await fetch_or_empty(endpoint, url)
    entries = page.get("data") or page.get("models")
    entries = entries[:_MAX_ENTRIES] if isinstance(entries, list) else []
    listed = [ListedModel.read(entry) for entry in entries if isinstance(entry, dict)]
    named = [model for model in listed if 0 < len(model.name) <= MAX_NAME_CHARS]
    return sorted(named, key=lambda model: (model.priority is None, model.priority or 0))


def find_listed(listed: Sequence[ListedModel], name: str) -> ListedModel | None:
    """The entry that a request with this name would reach."""
    forms = (name, name.removeprefix("models/"), f"{name}:latest")
    exact = (model for model in listed if model.name in forms)
    by_alias = (model for model in listed if name in model.aliases)
    return next(exact, None) or next(by_alias, None)


def chat_names(listed: Sequence[ListedModel]) -> list[str]:
    return list(dict.fromkeys(model.name for model in listed if model.chats))


def choose_default(listed: Sequence[ListedModel], endpoint: Endpoint) -> str:
    """The model to use if none is named, or "" if there is none to take.

    That is the server's own default if it has one, or else the table's while it is listed, or else
    its nearest successor, or else the first that can chat and call tools. A relay may list only
    some of what it serves, so there the table's default comes before an unrelated model.
    A `custom` server may be a relay to hundreds, so it has a default only if it has one model.
    """
    if endpoint.server.name == "custom" and len(chat_names(listed)) > 1:
        return ""
    usual = endpoint.model
    capable = [model for model in listed if model.chats and model.tools is not False]
    names = chat_names(capable or listed)
    if capable and capable[0].priority is not None:
        return capable[0].name
    if not names or find_listed(listed, usual):
        return usual
    is_relay = endpoint.server.relayed and not endpoint.server.is_at(endpoint.base_url)
    return next(iter(successors(usual, names)), usual if is_relay else names[0])


async def with_default_model(endpoint: Endpoint) -> Endpoint:
    """The endpoint with the default that its server's list gives, if nobody has named a model."""
    if not endpoint.is_default:
        return endpoint
    listed = await list_models(endpoint)
    if default := choose_default(listed, endpoint):
        return replace(endpoint, model=default)
    names = chat_names(listed)
    offer = f" The server offers {', '.join(names[:10])}." if names else " The server lists none."
    raise ProviderError(ErrorKind.NOT_FOUND, f"{Cure.NAME_MODEL}{offer}")


def describe_alternatives(listed: Sequence[ListedModel], name: str) -> str:
    """A sentence that offers models in place of one that is not listed. Empty if there are none."""
    names = chat_names(listed)
    version = parse_name(name).version
    similar = _find_similar(name.lower(), names)
    misspelt = [each for each in similar if not version or parse_name(each).version == version]
    later = [each for each in successors(name, names) if parse_name(each).version >= version]
    if misspelt or (similar and not later):
        return f"Did you mean {_join(misspelt or similar, 'or')}?"
    if later:
        return f"If it has been retired, its successors are: {_join(later)}."
    return f"It offers {_join(names)}." if names else ""


async def with_alternatives(error: ProviderError, endpoint: Endpoint) -> ProviderError:
    """The error about a missing model, with what the server offers in its place."""
    try:
        listed = await list_models(endpoint)
    except ProviderError:
        return error
    offer = describe_alternatives(listed, endpoint.sent_model)
    if not offer or find_listed(listed, endpoint.sent_model):
        return error
    cause = str(error).removesuffix(str(Cure.CHECK_MODEL)).strip()
    missing = f"{endpoint.sent_model} is not among its models."
    return ProviderError(
        ErrorKind.NOT_FOUND,
        f"{cause} {missing} {offer} {Cure.CHOOSE_MODEL}",
        status=error.status,
        quotes_server=error.quotes_server,
    )


def _find_similar(typed: str, names: Sequence[str]) -> list[str]:
    """The names that hold what was typed, or of which the whole or one word is nearly that."""
    return [
        name
        for name in names
        if typed in name.lower()
        or get_close_matches(typed, [name.lower()], 1, cutoff=0.88)
        or get_close_matches(typed, re.split(r"[-/:_]", name.lower()), 1, cutoff=0.75)
    ]


def _join(names: Sequence[str], last: str = "and") -> str:
    *first, final = names[:_MAX_SUGGESTIONS]
    return f"{', '.join(first)} {last} {final}" if first else final


def _smallest(records: Sequence[Json], keys: Sequence[str]) -> int | None:
    counts = [as_count(record.get(key)) for record in records for key in keys]
    return min(filter(None, counts), default=None)


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
