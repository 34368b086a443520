"""Where a model is served, and the quirks of each kind of server."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self
from urllib.parse import urlsplit

from agent.redaction import register_secret

LARGE_SUFFIX = "-900k"  # After a model's name, it asks for the large window.
APP_SERVER = "codex_app_server"  # The `api_mode` in which the Codex program runs the turns.
CODEX_CHOOSES = "codex-default"  # In place of a model's name: whichever Codex is set to use.


@dataclass(frozen=True)
class Server:
    """A kind of model server and its quirks: one row of `PROVIDERS`, or of `_BY_HOST`.

    docs/adding-a-provider.md explains how to add one.
    """

    name: str  # The value of `model.provider`.
    label: str  # What messages call it.
    base_url: str = ""
    key_variable: str = ""  # The environment variable that holds its key.
    default_model: str = ""
    model_pattern: str = ""  # A regular expression for how its models' names begin.
    key_prefix: str = ""  # How its keys begin.
    api_mode: str = "chat_completions"  # Its wire protocol.
    max_tokens_field: str = "max_tokens"  # Empty if the server refuses any limit.
    session_field: str = ""  # Keeps a conversation on the machine that holds its cache.
    extra_body: dict[str, Any] = field(default_factory=dict)  # Added to every request.
    every_reply_needs: str = ""  # A field that must be present even on another model's replies.
    caches_claude: bool = False  # It honours cache markers for Claude.
    large_aliases: tuple[str, ...] = ()  # Models whose name may end in LARGE_SUFFIX.

    def owns_model(self, model: str) -> bool:
        """Whether the name looks like that of one of this provider's models."""
        return bool(self.model_pattern and re.match(self.model_pattern, model))


class Login(Protocol):
    """Credentials that expire, in place of a key."""

    async def headers(self) -> dict[str, str]:
        """The headers that authorise a request, renewed first if they are about to expire."""

    async def renew(self, refused: dict[str, str]) -> None:
        """Get new credentials, after the server has refused these headers."""


# Every value of `model.provider`, in the order in which `provider: auto` looks for a key.
PROVIDERS = {
    server.name: server
    for server in [
        Server(
            "anthropic",
            "Anthropic",
            "https://api.anthropic.com",
            "ANTHROPIC_API_KEY",
            "claude-sonnet-5-5",
            model_pattern=r"claude-",
            key_prefix="sk-ant-",
            api_mode="anthropic_messages",
            caches_claude=True,
        ),
        Server(
            "openai",
            "OpenAI",
            "https://api.openai.com/v1",
            "OPENAI_API_KEY",
            "gpt-5.6-terra",
            model_pattern=r"(gpt-|o)\d",
            key_prefix="sk-",
            api_mode="codex_responses",
            max_tokens_field="max_completion_tokens",
            session_field="prompt_cache_key",
        ),
        Server(
            "openrouter",
            "OpenRouter",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            "anthropic/claude-sonnet-5.5",
            model_pattern=r"(anthropic|openai|google|x-ai|deepseek|openrouter)/",
            key_prefix="sk-or-",
            session_field="session_id",
            # Left on, this cuts the middle out of prompts on small windows without a word.
            extra_body={"plugins": [{"id": "context-compression", "enabled": False}]},
            caches_claude=True,
        ),
        Server(
            "nous",
            "Nous Research",
            "https://inference-api.nousresearch.com/v1",
            "NOUS_API_KEY",
            "Hermes-4-405B",
            model_pattern=r"Hermes-",
        ),
        Server(
            "openai-codex",
            "ChatGPT",
            "https://chatgpt.com/backend-api/codex",
            default_model="gpt-5.5",
            api_mode="codex_responses",
            max_tokens_field="",
            large_aliases=("gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna", "gpt-5.4"),
        ),
        Server("local", "the embedded model", default_model="Qwen/Qwen3-1.7B", api_mode="embedded"),
        Server("custom", "the model server"),
    ]
}

# The servers that `provider: custom` recognises by the host in `base_url`.
_BY_HOST = {
    **{urlsplit(s.base_url).hostname: s for s in PROVIDERS.values() if s.base_url},
    "api.deepseek.com": Server("deepseek", "DeepSeek", every_reply_needs="reasoning_content"),
    "api.githubcopilot.com": Server("github-copilot", "GitHub Copilot"),
    "api.x.ai": Server("x-ai", "xAI"),
    "generativelanguage.googleapis.com": Server("google", "Gemini"),
}


@dataclass(frozen=True)
class Endpoint:
    """One model at one address, with the credentials and the wire protocol that reach it."""

    provider: str
    model: str
    base_url: str
    api_key: str = field(repr=False)
    api_mode: str
    login: Login | None = None
    stall_seconds: float = field(default=90, compare=False)  # The longest silence within a reply.
    command: str = "codex"  # The program behind the app-server mode.

    @classmethod
    def of(
        cls,
        provider: str,
        model: str = "",
        base_url: str = "",
        api_key: str = "",
        api_mode: str = "",
    ) -> Self:
        """Build an endpoint, with the provider's defaults for whatever is left empty."""
        server = _find_server(provider, base_url)
        if api_mode in ("", "auto") or server.name == "local":
            api_mode = server.api_mode
        register_secret(api_key)
        base_url = _normalise_url(base_url or server.base_url, api_mode)
        default = CODEX_CHOOSES if api_mode == APP_SERVER else server.default_model
        return cls(provider, model or default, base_url, api_key, api_mode)

    @cached_property
    def server(self) -> Server:
        """The table row that holds this endpoint's quirks."""
        return _find_server(self.provider, self.base_url)

    @property
    def sent_model(self) -> str:
        """The name without an alias's suffix, as it is sent, priced and counted."""
        base = self.model.removesuffix(LARGE_SUFFIX)
        return base if base in self.server.large_aliases else self.model

    @cached_property
    def issuer(self) -> str:
        """A name for this protocol, address and model.

        Opaque reasoning is sent back only to the issuer that wrote it.
        """
        url = urlsplit(self.base_url)
        return f"{self.api_mode} {url.netloc.rpartition('@')[2]}{url.path} {self.sent_model}"

    @property
    def is_claude(self) -> bool:
        return "claude" in self.model.lower()

    @property
    def caches(self) -> bool:
        """Whether requests should carry cache markers."""
        return self.is_claude and self.server.caches_claude

    @property
    def headers(self) -> dict[str, str]:
        """The headers that carry the key."""
        if self.api_mode == "anthropic_messages":
            return {"x-api-key": self.api_key, "anthropic-version": "2023-06-01"}
        return {"authorization": f"Bearer {self.api_key}"} if self.api_key else {}


def _find_server(provider: str, base_url: str) -> Server:
    """The named provider's row; for `custom`, the row of the address's host, if it has one."""
    if provider in PROVIDERS and provider != "custom":
        return PROVIDERS[provider]
    return _BY_HOST.get(urlsplit(base_url).hostname, PROVIDERS["custom"])


def _normalise_url(base_url: str, api_mode: str) -> str:
    """The address, with `/v1` added where it is needed. People write it with and without."""
    base_url = base_url.rstrip("/")
    if not base_url or base_url.endswith("/v1"):
        return base_url
    bare = api_mode == "anthropic_messages" or not urlsplit(base_url).path
    copilot = _find_server("custom", base_url).name == "github-copilot"
    return f"{base_url}/v1" if bare and not copilot else base_url
