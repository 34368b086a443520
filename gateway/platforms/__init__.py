"""Chat platforms. An adapter translates, and nothing more."""

from pkgutil import resolve_name

from gateway.config.platforms import PLATFORMS
from gateway.config.schema import Settings
from gateway.platforms.base import Platform


def build_adapters(settings: Settings) -> list[Platform]:
    """Build the adapter of each platform that has a token.

    Only those adapters are imported, as their libraries cost start-up time and memory.
    """
    platforms = []
    for name, section in settings.platforms.items():
        adapter = resolve_name(PLATFORMS[name].adapter)
        platforms.append(adapter(section))
    return platforms
