"""Every setting, with its default and its valid values."""

# ruff: noqa: RUF012 - pydantic copies a mutable default for each instance.

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, Field, create_model

from agent.compaction.budget import CompactionPolicy
from agent.session.loop_guard import TurnLimits
from agent.tools.mcp import McpSettings
from gateway.config.models import (
    KEY_VARIABLES,
    AuxiliarySettings,
    ModelSettings,
    NamedModels,
)
from gateway.config.platforms import PLATFORMS, PlatformSettings
from gateway.config.values import (
    AddressOrOff,
    Folder,
    Lower,
    Names,
    OrOff,
    PostgresUrl,
    Section,
    Url,
    Zone,
)

SECRET_MAPS = ("env", "headers", "extra_headers", "extra_body")  # Their values may be secrets.
SECRET_NAMES = ("api_key", "token", "webhook_secret", "url")


class ChatSettings(Section):
    """The `chat` section: how the bot behaves in a chat that has chosen nothing else."""

    persona: str = ""
    timezone: Zone = "UTC"
    streaming: bool = True


class ContextSettings(Section):
    """The `context` section: which engine compacts."""

    engine: str = "compressor"


class PluginSettings(Section):
    """The `plugins` section: which plugins are loaded."""

    enabled: Names = []


class CompressionSettings(CompactionPolicy):
    """The `compression` section: the agent's policy, and what only the gateway needs."""

    in_place: bool = True
    codex_gpt55_autoraise_notice: bool = True
    codex_app_server_auto: Annotated[Literal["native", "hermes", "off"], OrOff] = "native"


class TerminalSettings(Section):
    """The `terminal` section: the shell tool and its sandbox."""

    enabled: bool = False
    network: bool = False
    readable: list[Folder] = []
    timeout_seconds: float = Field(default=120, gt=0, allow_inf_nan=False)


class WebSettings(Section):
    """The `web` section: fetching pages and searching."""

    enabled: bool = True
    allowed_private: Names = []
    searxng_url: Url | None = None
    brave_url: Url = "https://api.search.brave.com/res/v1/web/search"


class LimitSettings(TurnLimits):
    """The `limits` section: the agent's limits on a turn, and caps on messages and spending."""

    messages_per_hour: int = Field(default=1_000, ge=1)
    daily_dollars_per_person: float = Field(default=25, ge=0)
    daily_dollars: float = Field(default=100, ge=0)
    unlisted_price: float | None = Field(default=None, ge=0)


class HealthSettings(Section):
    """The `health` section: where /healthz and /metrics are served, and what counts as stuck."""

    listen: AddressOrOff = "127.0.0.1:9464"
    max_wait_seconds: float = Field(default=300, gt=0, allow_inf_nan=False)


class LoggingSettings(Section):
    """The `logging` section."""

    format: Annotated[Literal["auto", "json", "text"], Lower] = "auto"


class DatabaseSettings(Section):
    """The `database` section: PostgreSQL's address, if SQLite is not to be used."""

    url: PostgresUrl | None = Field(default=None, repr=False)


class WorkerSettings(Section):
    """The `worker` section, for `threadkeep worker`."""

    concurrency: int = Field(default=50, ge=1)
    dead_after_seconds: float = Field(default=30, ge=1)


class MemorySettings(Section):
    """The `memory` section: automatic recall, and learning facts."""

    recall: bool = True
    facts: bool = True


class CachingSettings(Section):
    """The `prompt_caching` section: the TTL of the provider's cache."""

    cache_ttl: Annotated[Literal["5m", "1h"] | None, Lower] = None


class _ModelSection(Section):
    """The first sections of `Settings`. They stand apart so that the platforms' can follow."""

    model: ModelSettings = ModelSettings()
    models: NamedModels = {}


_platform_sections: dict[str, Any] = {
    name: (spec.settings, spec.settings()) for name, spec in PLATFORMS.items()
}
if TYPE_CHECKING:  # A type checker cannot follow a base class that is made at run time.
    _WithPlatforms = _ModelSection
else:
    _WithPlatforms = create_model("_WithPlatforms", __base__=_ModelSection, **_platform_sections)


class Settings(_WithPlatforms):
    """All of config.yaml: `model`, a section for each row of `PLATFORMS`, and the rest below."""

    chat: ChatSettings = ChatSettings()
    context: ContextSettings = ContextSettings()
    plugins: PluginSettings = PluginSettings()
    compression: CompressionSettings = CompressionSettings()
    memory: MemorySettings = MemorySettings()
    terminal: TerminalSettings = TerminalSettings()
    web: WebSettings = WebSettings()
    mcp_servers: dict[str, McpSettings] = {}
    limits: LimitSettings = LimitSettings()
    database: DatabaseSettings = DatabaseSettings()
    worker: WorkerSettings = WorkerSettings()
    health: HealthSettings = HealthSettings()
    logging: LoggingSettings = LoggingSettings()
    auxiliary: AuxiliarySettings = AuxiliarySettings()
    prompt_caching: CachingSettings = CachingSettings()

    @property
    def platform_sections(self) -> dict[str, PlatformSettings]:
        """The section of every platform in the table, by name, with a token or without."""
        return {name: getattr(self, name) for name in PLATFORMS}

    @property
    def platforms(self) -> dict[str, PlatformSettings]:
        """The sections of the platforms that have a token, by name."""
        return {name: section for name, section in self.platform_sections.items() if section.token}


def _setting_variables() -> dict[str, tuple[str, str]]:
    variables = {"THREADKEEP_DATABASE_URL": ("database", "url")}
    for name, spec in PLATFORMS.items():
        variables[spec.token_variable] = (name, "token")
        variables[spec.users_variable] = (name, "allowed_users")
    return variables


# Environment variables that take precedence over config.yaml, each with its section and setting.
VARIABLES = _setting_variables()
# Environment variables that hold a key and are no setting: the providers' and the tools'.
ALL_KEY_VARIABLES = [*KEY_VARIABLES, "BRAVE_API_KEY"]


def setting_names(section: type[BaseModel] = Settings, prefix: str = "") -> list[str]:
    """The dotted name of every section and setting."""
    names = []
    for name, field in section.model_fields.items():
        names.append(prefix + name)
        if isinstance(field.default, BaseModel):
            names += setting_names(type(field.default), f"{prefix}{name}.")
    return names
