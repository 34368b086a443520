"""The table of chat platforms, and their settings. docs/adding-a-platform.md explains a row."""

# ruff: noqa: RUF012 - pydantic copies a mutable default for each instance.

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from gateway.config.values import Address, Ids, Secret, Section, Url, Users


class PlatformSettings(Section):
    """What every platform's section holds: the bot's token, and who may talk to it."""

    token: Secret | None = Field(default=None, repr=False)
    owners: Users = []
    allowed_users: Users = []
    allowed_chats: Ids = []
    pairing: bool = True
    base_url: Url | None = None

    def allows_any_role(self, roles: Sequence[str]) -> bool:
        """Whether one of a sender's roles lets them in. A platform with roles overrides this."""
        return False


class TelegramSettings(PlatformSettings):
    """The `telegram` section, which adds the file server and the webhook."""

    base_file_url: Url | None = None
    webhook_url: Url | None = None
    webhook_listen: Address = "127.0.0.1:8443"
    webhook_secret: str | None = Field(default=None, repr=False, pattern=r"^[A-Za-z0-9_-]{1,256}$")


class DiscordSettings(PlatformSettings):
    """The `discord` section, which adds roles and the address of Discord's websocket."""

    allowed_roles: Ids = []
    gateway_url: Url | None = None

    def allows_any_role(self, roles: Sequence[str]) -> bool:
        return any(role in self.allowed_roles for role in roles)


@dataclass(frozen=True)
class PlatformSpec:
    """One row of `PLATFORMS`: all that the gateway knows of a platform without its adapter."""

    name: str  # Of its section in the settings. It is also the adapter's `name`.
    adapter: str  # As `module:Class`. It is imported only if the platform has a token.
    token_source: str  # Where `threadkeep setup` says that the token comes from.
    settings: type[PlatformSettings] = PlatformSettings

    @property
    def token_variable(self) -> str:
        return f"{self.name.upper()}_BOT_TOKEN"

    @property
    def users_variable(self) -> str:
        return f"{self.name.upper()}_ALLOWED_USERS"


# In the order in which `threadkeep setup` asks about them. The console needs no row.
PLATFORMS = {
    spec.name: spec
    for spec in [
        PlatformSpec(
            name="telegram",
            adapter="gateway.platforms.telegram.adapter:Telegram",
            token_source="@BotFather",
            settings=TelegramSettings,
        ),
        PlatformSpec(
            name="discord",
            adapter="gateway.platforms.discord.adapter:Discord",
            token_source="the Developer Portal's Bot page",
            settings=DiscordSettings,
        ),
    ]
}
