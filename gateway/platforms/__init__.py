"""Chat platforms. An adapter translates, and nothing more."""

from gateway.config.schema import Settings
from gateway.platforms.base import Platform


def configured(settings: Settings) -> list[Platform]:
    """Each library is imported only if its platform is in use."""
    platforms: list[Platform] = []
    if settings.telegram.token:
        from gateway.platforms.telegram.adapter import Telegram

        platforms.append(Telegram(settings.telegram))
    if settings.discord.token:
        from gateway.platforms.discord.adapter import Discord

        platforms.append(Discord(settings.discord))
    return platforms
