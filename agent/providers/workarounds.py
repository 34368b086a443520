"""Changing a request so that a server takes it, and remembering what it took."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from agent.history.without_tools import without_tools
from agent.messages import Message
from agent.providers.endpoint import Endpoint
from agent.providers.error_patterns import BAD_SCHEMA, OUTPUT_FIELD, UNSUPPORTED
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.servers import LIMIT_FIELDS
from agent.providers.tuning import Effort
from agent.providers.windows import ModelLimits
from agent.providers.wire import Request

NO_TOOLS = "tools"
_NO_SYSTEM = "system role"

# Fields of our own that a request can do without.
_OPTIONAL_FIELDS = (
    "stream_options",
    "include",
    "prompt_cache_key",
    "session_id",
    "plugins",
    "store",
    "max_output_tokens",
)
_REPLAYED_FIELDS = ("reasoning_content", "reasoning_details", "reasoning")
_NAMES_EFFORT = re.compile(r"effort|output_config|\bthinking\b|\breasoning\b|\bthink\b", re.I)
_EXTRA = "extra_body."
# These say where a conversation may go or be kept. An error is better than sending it without them.
_PRIVACY_FIELDS = ("provider", "providerOptions", "store")


@dataclass(frozen=True)
class Workarounds:
    """What one server has refused, and so is no longer sent to it.

    `refused` maps each thing to what users are told about it, if anything. A thing is `tools`, a
    tool as `tool NAME`, the `system role`, a field of ours, or a setting as `_settings` names it.
    Every chat is told, so the server's own words, which may quote one of them, are not kept.
    """

    alternating: bool = False
    refused: Mapping[str, str] = field(default_factory=dict)
    has_retried: bool = False  # One request has been sent again unchanged. This is not remembered.

    @classmethod
    def known(cls, endpoint: Endpoint, limits: ModelLimits) -> Self:
        """Those that the table, the settings and the server's list call for from the start."""
        refused = {}
        if not endpoint.tuning.tools:
            refused[NO_TOOLS] = ""
        elif not limits.tools:
            refused[NO_TOOLS] = _describe_no_tools(endpoint.model)
        return cls(endpoint.server.alternating, refused)

    def apply(self, request: Request) -> Request:
        """The request without what has been refused."""
        if not (self.refused or self.alternating):
            return request
        tools = [tool for tool in request.tools if f"tool {tool['name']}" not in self.refused]
        request = replace(
            request, tools=tools, alternating=self.alternating, omit=frozenset(self.refused)
        )
        if NO_TOOLS in self.refused and _involves_tools(request):
            request = replace(request, tools=(), messages=without_tools(request.messages))
        if _NO_SYSTEM in self.refused:
            request = replace(request, messages=_system_as_user(request), alternating=True)
        for thing in self.refused.keys() & _settings(request):
            request = _without_setting(request, thing)
        return request

    def after(self, error: ProviderError, sent: Request, endpoint: Endpoint) -> Self | None:
        """These workarounds and one more that may cure the error, or None if none is left."""
        if error.kind is ErrorKind.ALTERNATION and not self.alternating:
            return replace(self, alternating=True)
        found = {}
        if error.kind is ErrorKind.NO_TOOLS and NO_TOOLS not in self.refused:
            found = {NO_TOOLS: _describe_no_tools(endpoint.model)}
        elif error.kind is ErrorKind.NO_SYSTEM and _NO_SYSTEM not in self.refused:
            found = {_NO_SYSTEM: ""}
        elif error.kind is ErrorKind.OUTPUT_CAP:
            limits = [_EXTRA + name for name in sent.extra_body if OUTPUT_FIELD.fullmatch(name)]
            found = _blame_settings(limits, endpoint)
        elif error.kind is ErrorKind.REFUSED and error.complaint:
            found = _blame_tool(error, sent) or _blame_field(error, sent, endpoint)
            if not found and _settings(sent) and not self.has_retried:  # It may be a passing fault.
                return replace(self, has_retried=True)
            found = found or _blame_settings(_settings(sent), endpoint)
        return replace(self, refused={**self.refused, **found}) if found else None

    def __or__(self, other: Self) -> Self:
        refused = {**self.refused, **other.refused}
        return replace(self, alternating=self.alternating or other.alternating, refused=refused)


def _describe_no_tools(model: str) -> str:
    return (
        f"{model} cannot call tools, so I chat without them: no search, files, web or reminders. "
        "Another model may have them."
    )


def _involves_tools(request: Request) -> bool:
    """Whether it is a chat's request. One for a summary, say, never had tools to lose."""
    has_results = any(message["role"] == "tool" for message in request.messages)
    return bool(request.tools or request.session) or has_results


def _system_as_user(request: Request) -> list[Message]:
    return [{**m, "role": "user"} if m["role"] == "system" else m for m in request.messages]


def _blame_tool(error: ProviderError, sent: Request) -> dict[str, str]:
    """The tool whose schema the error points at, by its name or its place."""
    found = BAD_SCHEMA.search(error.complaint)
    pointer = found[found.lastindex] if found and found.lastindex else None
    for place, tool in enumerate(sent.tools):
        if pointer in (tool["name"], str(place)):
            notice = f"The tool {tool['name']} is no longer offered, as its schema is refused."
            return {f"tool {tool['name']}": notice}
    return {}


def _blame_field(error: ProviderError, sent: Request, endpoint: Endpoint) -> dict[str, str]:
    """The field or setting that the error names, if any."""
    settings = _settings(sent)
    named = [thing for thing, pattern in settings.items() if pattern.search(error.complaint)]
    ours = _find_own_field(error.complaint, sent)
    if ours and (ours in _REPLAYED_FIELDS or not named):
        loses_limit = ours == "max_output_tokens" or sent.omit.issuperset({*LIMIT_FIELDS} - {ours})
        is_missed = loses_limit and ours.startswith("max_") and endpoint.tuning.max_tokens
        return {ours: _describe_dropped("max_tokens", endpoint) if is_missed else ""}
    return _blame_settings(named[:1], endpoint)


def _blame_settings(settings: Iterable[str], endpoint: Endpoint) -> dict[str, str]:
    return {setting: _describe_dropped(setting, endpoint) for setting in settings}


def _describe_dropped(setting: str, endpoint: Endpoint) -> str:
    return f"`{setting}` is no longer sent to {endpoint.model}, which refuses it."


def _find_own_field(complaint: str, sent: Request) -> str | None:
    """A field of ours that the server says that it does not know, and that is still sent."""
    if not UNSUPPORTED.search(complaint):
        return None
    replayed = _REPLAYED_FIELDS if "messages" in complaint else ()
    names = [
        name for name in (*replayed, *_OPTIONAL_FIELDS, *LIMIT_FIELDS) if name not in sent.omit
    ]
    return next((name for name in names if _word(name).search(complaint)), None)


def _settings(request: Request) -> dict[str, re.Pattern[str]]:
    """The user's settings in a request, each with the words by which a server would name it."""
    extras = [name for name in request.extra_body if name not in _PRIVACY_FIELDS]
    settings = {_EXTRA + name: _word(name) for name in extras}
    if request.temperature is not None:
        settings[f"temperature: {request.temperature:g}"] = _word("temperature")
    if request.reasoning_effort:
        settings[name_effort(request.reasoning_effort)] = _NAMES_EFFORT
    return settings


def name_effort(effort: Effort) -> str:
    return f"reasoning_effort: {effort}"


def _without_setting(request: Request, thing: str) -> Request:
    if thing.startswith(_EXTRA):
        kept = {name: v for name, v in request.extra_body.items() if _EXTRA + name != thing}
        return replace(request, extra_body=kept)
    if thing.startswith("temperature"):
        return replace(request, temperature=None)
    return replace(request, reasoning_effort=None)


def _word(name: str) -> re.Pattern[str]:
    """A pattern for a field's name, also in camel case."""
    return re.compile(rf"\b{re.escape(name).replace('_', '_?')}\b", re.IGNORECASE)
