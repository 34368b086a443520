"""Every setting, with its default and its valid values."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from agent.compaction.budget import CompactionPolicy
from agent.session.loop_guard import TurnLimits
from agent.tools.mcp import McpSettings
from gateway.config.values import (
    Address,
    AddressOrOff,
    Folder,
    Ids,
    Lower,
    Names,
    OrOff,
    PostgresUrl,
    Secret,
    Tokens,
    Url,
    Users,
    Zone,
)

Provider = Literal[
    "auto", "anthropic", "openai", "openai-codex", "openrouter", "nous", "local", "custom"
]
ApiMode = Literal[
    "auto", "chat_completions", "anthropic_messages", "codex_responses", "codex_app_server"
]

SECRET_MAPS = ("env", "headers")
SECRET_NAMES = ("api_key", "token", "webhook_secret", "url")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class ModelSettings(Section):
    provider: Annotated[Provider, Lower] = "auto"
    default: str | None = None
    base_url: Url | None = None
    api_key: Secret | None = Field(default=None, repr=False)
    api_mode: Annotated[ApiMode, Lower] = "auto"
    context_length: Tokens | None = None
    vision: bool = True
    stall_seconds: float = Field(default=90, gt=0)
    fallbacks: Names = []
    auth_url: Url = "https://auth.openai.com"
    codex_command: str = "codex"


class PlatformSettings(Section):
    token: Secret | None = Field(default=None, repr=False)
    owners: Users = []
    allowed_users: Users = []
    allowed_chats: Ids = []
    pairing: bool = True
    base_url: Url | None = None


class TelegramSettings(PlatformSettings):
    base_file_url: Url | None = None
    webhook_url: Url | None = None
    webhook_listen: Address = "127.0.0.1:8443"
    webhook_secret: str | None = Field(default=None, repr=False, pattern=r"^[A-Za-z0-9_-]{1,256}$")


class DiscordSettings(PlatformSettings):
    allowed_roles: Ids = []
    gateway_url: Url | None = None


class ChatSettings(Section):
    persona: str = ""
    timezone: Zone = "UTC"
    streaming: bool = True


class ContextSettings(Section):
    engine: str = "compressor"


class PluginSettings(Section):
    enabled: Names = []


class CompressionSettings(CompactionPolicy):
    in_place: bool = True
    codex_gpt55_autoraise_notice: bool = True
    codex_app_server_auto: Annotated[Literal["native", "hermes", "off"], OrOff] = "native"


class TerminalSettings(Section):
    enabled: bool = False
    network: bool = False
    readable: list[Folder] = []
    timeout_seconds: float = Field(default=120, gt=0, allow_inf_nan=False)


class WebSettings(Section):
    enabled: bool = True
    allowed_private: Names = []
    searxng_url: Url | None = None
    brave_url: Url = "https://api.search.brave.com/res/v1/web/search"


class LimitSettings(TurnLimits):
    messages_per_hour: int = Field(default=1_000, ge=1)
    daily_dollars_per_person: float = Field(default=25, ge=0)
    daily_dollars: float = Field(default=100, ge=0)
    unlisted_price: float | None = Field(default=None, ge=0)


class HealthSettings(Section):
    listen: AddressOrOff = "127.0.0.1:9464"


class LoggingSettings(Section):
    format: Annotated[Literal["auto", "json", "text"], Lower] = "auto"


class DatabaseSettings(Section):
    url: PostgresUrl | None = Field(default=None, repr=False)


class WorkerSettings(Section):
    concurrency: int = Field(default=50, ge=1)
    dead_after_seconds: float = Field(default=30, ge=1)


class MemorySettings(Section):
    recall: bool = True
    facts: bool = True


class SummariserSettings(Section):
    model: str | None = None
    provider: Annotated[Literal[Provider, "main"], Lower] = "auto"
    base_url: Url | None = None
    api_key: Secret | None = Field(default=None, repr=False)
    context_length: Tokens | None = None
    allow_small_context: bool = False


class TranscriptionSettings(Section):
    model: str = "whisper-1"
    base_url: Url | None = None
    api_key: Secret | None = Field(default=None, repr=False)


class AuxiliarySettings(Section):
    compression: SummariserSettings = SummariserSettings()
    transcription: TranscriptionSettings = TranscriptionSettings()


class CachingSettings(Section):
    cache_ttl: Annotated[Literal["5m", "1h"] | None, Lower] = None


class Settings(Section):
    model: ModelSettings = ModelSettings()
    telegram: TelegramSettings = TelegramSettings()
    discord: DiscordSettings = DiscordSettings()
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
    def platforms(self) -> dict[str, PlatformSettings]:
        """The platforms that have a token."""
        both = {"telegram": self.telegram, "discord": self.discord}
        return {name: platform for name, platform in both.items() if platform.token}


# These take precedence over config.yaml.
VARIABLES = {
    "THREADKEEP_DATABASE_URL": ("database", "url"),
    "TELEGRAM_BOT_TOKEN": ("telegram", "token"),
    "TELEGRAM_ALLOWED_USERS": ("telegram", "allowed_users"),
    "DISCORD_BOT_TOKEN": ("discord", "token"),
    "DISCORD_ALLOWED_USERS": ("discord", "allowed_users"),
}


def setting_names(section: type[BaseModel] = Settings, prefix: str = "") -> list[str]:
    """The dotted name of every section and setting."""
    names = []
    for name, field in section.model_fields.items():
        names.append(prefix + name)
        if isinstance(field.default, BaseModel):
            names += setting_names(type(field.default), f"{prefix}{name}.")
    return names
