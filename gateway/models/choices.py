"""The models that /model offers, and the check of a name before a chat switches to it."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches

from agent.compaction.summary import Summariser
from agent.messages import note
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ProviderError
from agent.providers.families import successors
from agent.providers.listing import (
    ListedModel,
    chat_names,
    describe_alternatives,
    find_listed,
    list_models,
)
from agent.providers.model import Model
from agent.providers.pricing import Payer
from agent.providers.wire import Request
from gateway.config.problems import ConfigError
from gateway.config.schema import Settings
from gateway.envelopes import Button

DEFAULT = "default"  # The choice that goes back to the settings' model.
SAY_OK = Request([note("user", "Say OK.")], max_tokens=16, retry_seconds=0)

_ANSWER_TO_ANY_NAME = ("llamacpp", "organization_owner")  # The latter is LM Studio.
_MAX_CHOICES = 20
_MAX_COMMAND_BYTES = 64  # Telegram's limit for a button.
_MAX_LABEL_CHARS = 58


async def list_choices(settings: Settings, main: Endpoint) -> list[str]:
    """What the settings name, and then the main server's models, the usual one's family first."""
    served = []
    with suppress(ProviderError):
        served = chat_names(await list_models(main))
    own = [DEFAULT, *settings.models, *settings.model.fallbacks]
    offered = dict.fromkeys([*own, *successors(main.model, served), *served])
    return [choice for choice in offered if choice != main.model][:_MAX_CHOICES]


def as_button(choice: str, label: str, is_current: bool) -> Button:
    shown = label if len(label) <= _MAX_LABEL_CHARS else f"…{label[1 - _MAX_LABEL_CHARS :]}"
    command = f"/model {choice}"
    if len(command.encode()) > _MAX_COMMAND_BYTES:
        command = f"/model {_short_name(choice)}"
    return f"✓ {shown}" if is_current else shown, command


def from_short_name(short: str, choices: Sequence[str]) -> str | None:
    return next((choice for choice in choices if _short_name(choice) == short), None)


def _short_name(choice: str) -> str:
    """What a button sends in place of a name that is too long for it."""
    return f"#{hashlib.sha256(choice.encode()).hexdigest()[:8]}"


def suggest_named(choice: str, settings: Settings) -> str:
    """A question to add to a message, if the choice is nearly the name of a named model."""
    close = get_close_matches(choice.lower(), settings.models, n=1, cutoff=0.7)
    return f" Did you mean `{close[0]}`?" if close and close[0] != choice.lower() else ""


async def check_name(model: Model, payer: Payer) -> str:
    """Raise an error that offers other names, unless the server has this model.

    Lists leave out aliases and variants, so a name that is not listed gets one tiny request. If
    that is answered, the doubt that remains is returned.
    """
    endpoint = model.endpoint
    listed = await list_models(endpoint)
    if find_listed(listed, endpoint.sent_model):
        return ""
    refuse_if_list_is_final(endpoint, listed)
    await Summariser(model, payer=payer).ask(model, SAY_OK, "reply")
    offer = describe_alternatives(listed, endpoint.model)
    return offer and f"The server answers to that name, but does not list it. {offer}"


def refuse_if_list_is_final(endpoint: Endpoint, listed: Sequence[ListedModel]) -> None:
    """Refuse a name that llama.cpp or LM Studio does not list. They would answer to any."""
    is_final = any(entry.owner in _ANSWER_TO_ANY_NAME for entry in listed)
    if is_final and not find_listed(listed, endpoint.sent_model):
        offer = describe_alternatives(listed, endpoint.model)
        raise ConfigError(f"{endpoint.model} is not among the server's models. {offer}")
