"""Where one model is served, and how it is reached."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, Self
from urllib.parse import urlsplit

from agent.providers.reply_limits import REPLY_SECONDS
from agent.providers.servers import Server, find_server
from agent.providers.tuning import HIGH_EFFORTS, Tuning
from agent.redaction import register_secret

LARGE_SUFFIX = "-900k"  # After a model's name, it asks for the large window.
APP_SERVER = "codex_app_server"  # The `api_mode` in which the Codex program runs the turns.
CODEX_CHOOSES = "codex-default"  # In place of a model's name: whichever Codex is set to use.

_STALL_SECONDS = 90
_STALL_SECONDS_IF_THINKING = 300
_STALL_SECONDS_IF_SELF_HOSTED = 600
_STALL_SECONDS_BEFORE_TEXT = 600


class Login(Protocol):
    """Credentials that expire, in place of a key."""

    async def headers(self) -> dict[str, str]:
        """The headers that authorise a request, renewed first if they are about to expire."""

    async def renew(self, refused: dict[str, str]) -> None:
        """Get new credentials, after the server has refused these headers."""


@dataclass(frozen=True)
class Endpoint:
    """One model at one address, with the credentials and the wire protocol that reach it."""

    provider: str
    model: str
    base_url: str
    api_key: str = field(repr=False)
    api_mode: str
    login: Login | None = None
    stall_seconds: float | None = field(default=None, compare=False)  # See `max_silence`.
    reply_seconds: float = field(default=REPLY_SECONDS, compare=False)  # For one whole reply.
    command: str = "codex"  # The program behind the app-server mode.
    tuning: Tuning = field(default_factory=Tuning)
    is_default: bool = field(default=False, compare=False)  # Nobody has named the model.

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
        server = find_server(provider, base_url)
        if api_mode in ("", "auto") or server.name == "local":
            api_mode = _usual_mode(provider, server)
        register_secret(api_key)
        base_url = _normalise_url(base_url or server.base_url, server, api_mode)
        default = CODEX_CHOOSES if api_mode == APP_SERVER else server.default_model
        return cls(provider, model or default, base_url, api_key, api_mode, is_default=not model)

    @cached_property
    def server(self) -> Server:
        """The table row that holds this endpoint's quirks."""
        return find_server(self.provider, self.base_url)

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
    def max_thinking_silence(self) -> float:
        """The seconds without a byte that count as a stall before the reply's text has begun.

        The default is long, as many models think without a sign of life.
        """
        return self.stall_seconds or _STALL_SECONDS_BEFORE_TEXT

    @property
    def max_silence(self) -> float:
        """The same once the text has begun: `stall_seconds`, or else a default.

        That is longer where pauses are normal. A self-hosted server may run on a CPU, and a model
        may go back to thinking.
        """
        if self.stall_seconds:
            return self.stall_seconds
        if self.server.self_hosted:
            return _STALL_SECONDS_IF_SELF_HOSTED
        thinks = self.api_mode == "codex_responses" or self.tuning.reasoning_effort in HIGH_EFFORTS
        return _STALL_SECONDS_IF_THINKING if thinks else _STALL_SECONDS

    @property
    def headers(self) -> dict[str, str]:
        """The headers of every request: those that carry the key, and the user's own."""
        own = {name.lower(): value for name, value in self.tuning.extra_headers.items()}
        return self._key_headers() | own

    def _key_headers(self) -> dict[str, str]:
        if self.api_mode == "anthropic_messages":
            return {"x-api-key": self.api_key, "anthropic-version": "2023-06-01"}
        if not self.api_key:
            return {}
        if self.server.key_header and self.provider != "custom":
            return {self.server.key_header: self.api_key}
        return {"authorization": f"Bearer {self.api_key}"}


def _usual_mode(provider: str, server: Server) -> str:
    """The server's protocol. A customer's own host may serve any model, so `custom` stays plain."""
    return "chat_completions" if provider == "custom" and server.domains else server.api_mode


def _normalise_url(base_url: str, server: Server, api_mode: str) -> str:
    """The address, with the API's path added if it is missing. People write it with and without."""
    base_url = base_url.rstrip("/")
    if not base_url or base_url.endswith("/v1"):
        return base_url
    if api_mode == "anthropic_messages":
        return f"{base_url}/v1"
    if urlsplit(base_url).path:
        return base_url
    is_relay = server.base_url and not server.is_at(base_url)
    return base_url + ("/v1" if is_relay else server.api_path)
