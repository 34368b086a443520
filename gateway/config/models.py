"""The settings of models: the `model`, `models` and `auxiliary` sections."""

# ruff: noqa: RUF012 - pydantic copies a mutable default for each instance.

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field

from agent.providers.reply_limits import REPLY_SECONDS
from agent.providers.servers import PROVIDERS, provider_name
from agent.providers.tuning import Effort
from gateway.config.values import Lower, Names, Secret, Section, Tokens, Url, one_of

# Environment variables that hold a provider's key.
KEY_VARIABLES = [server.key_variable for server in PROVIDERS.values() if server.key_variable]

# The fields of a request that the conversation fills, and the headers that describe its body.
_OWN_FIELDS = ("model", "messages", "input", "system", "instructions", "tools", "stream")
_OWN_HEADERS = ("content-length", "content-type", "transfer-encoding")


def _provider_names() -> list[str]:
    """The table's names as an error lists them, with a variant (`openai-codex`) after its base."""
    names = list(PROVIDERS)

    def position_of_base(name: str) -> int:
        return next(position for position, base in enumerate(names) if name.startswith(base))

    return sorted(names, key=position_of_base)


_AsProvider = BeforeValidator(lambda value: provider_name(str(value)))
Provider = Annotated[str, one_of("auto", *_provider_names()), _AsProvider]
SummaryProvider = Annotated[str, one_of("auto", *_provider_names(), "main"), _AsProvider]
# Written out, since importing `WIRES` would load httpx for commands that call no model.
ApiMode = Literal[
    "auto", "chat_completions", "anthropic_messages", "codex_responses", "codex_app_server"
]


def parse_effort(value: Any) -> Any:
    """A reasoning effort in lower case, with `off` and its like read as `none`."""
    word = str(value).strip().lower()
    return "none" if word in ("off", "false", "no", "disabled") else word


def _parse_dollars(value: Any) -> Any:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _check_body(body: dict[str, Any]) -> dict[str, Any]:
    """The fields as plain JSON. Those that would replace the conversation are refused."""
    if own := body.keys() & _OWN_FIELDS:
        raise ValueError(f"cannot set `{min(own)}`, which Threadkeep fills in")
    try:
        plain: dict[str, Any] = json.loads(json.dumps(body, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError("has a value that JSON cannot carry. Put it in quotes") from None
    return plain


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("has a header whose name has a space or an unusual character")
        if name.lower() in _OWN_HEADERS:
            raise ValueError(f"cannot set `{name}`, which Threadkeep fills in")
        if not re.fullmatch(r"[ -~]*", value.strip()):
            raise ValueError(f"can have only one line of ASCII in `{name}`")
    return {name: value.strip() for name, value in headers.items()}


Body = Annotated[dict[str, Any], AfterValidator(_check_body)]
Headers = Annotated[dict[str, str], AfterValidator(_check_headers)]
Dollars = Annotated[float, BeforeValidator(_parse_dollars), Field(ge=0, allow_inf_nan=False)]


class PriceSettings(Section):
    """A model's `prices`, in US dollars for a million tokens."""

    input: Dollars | None = None
    output: Dollars | None = None
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelEntry(Section):
    """What the `model` section and each named model share: a server, a key and the tuning."""

    provider: Provider = "auto"
    base_url: Url | None = None
    api_key: Secret | None = Field(default=None, repr=False)
    api_mode: Annotated[ApiMode, Lower] = "auto"
    workspace_id: Secret | None = None
    context_length: Tokens | None = None
    vision: bool = True
    tools: bool = True
    temperature: float | None = Field(default=None, ge=0, le=2)
    max_tokens: Tokens | None = None
    reasoning_effort: Annotated[Effort, BeforeValidator(parse_effort)] | None = None
    extra_body: Body = Field(default={}, repr=False)
    extra_headers: Headers = Field(default={}, repr=False)
    prices: PriceSettings = PriceSettings()
    stall_seconds: float | None = Field(default=None, gt=0)
    reply_seconds: float = Field(default=REPLY_SECONDS, gt=0)


class ModelSettings(ModelEntry):
    """The `model` section: which model answers, and how it is reached."""

    default: str | None = None
    fallbacks: Names = []
    auth_url: Url = "https://auth.openai.com"
    codex_command: str = "codex"


class NamedModel(ModelEntry):
    """An entry under `models`. It takes nothing from the `model` section."""

    model: str | None = Field(default=None, validation_alias=AliasChoices("model", "default"))


def _check_names(models: Mapping[str, NamedModel]) -> dict[str, NamedModel]:
    """The entries by their names in lower case, each of which /model can be given."""
    for name in models:
        if not re.fullmatch(r"[\w.-]{1,40}", name) or name.lower() == "default":
            raise ValueError(
                f"cannot have the name {name!r}. Use one word other than `default`, "
                "of up to 40 letters, digits, dots and dashes"
            )
    return {name.lower(): entry for name, entry in models.items()}


NamedModels = Annotated[dict[str, NamedModel], AfterValidator(_check_names)]


class SummariserSettings(Section):
    """The `auxiliary.compression` section: the model that writes summaries."""

    model: str | None = None
    provider: SummaryProvider = "auto"
    base_url: Url | None = None
    api_key: Secret | None = Field(default=None, repr=False)
    context_length: Tokens | None = None
    allow_small_context: bool = False


class TranscriptionSettings(Section):
    """The `auxiliary.transcription` section: the model that turns voice into text."""

    model: str | None = None
    base_url: Url | None = None
    api_key: Secret | None = Field(default=None, repr=False)


class AuxiliarySettings(Section):
    """The `auxiliary` section: the models that work beside the main one."""

    compression: SummariserSettings = SummariserSettings()
    transcription: TranscriptionSettings = TranscriptionSettings()
