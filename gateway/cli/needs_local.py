"""For `make run`: exits with 0 if plain `threadkeep` would start an embedded model."""

import sys

from agent.errors import ThreadkeepError
from gateway.config.home import Home
from gateway.models.auto_provider import NoModel
from gateway.models.endpoints import main_endpoint


def needs_local() -> bool:
    """Whether the settings name the embedded model, or the terminal chat would fall back on it."""
    try:
        config = Home.find().load()
        summariser = config.settings.auxiliary.compression.provider
        named = [entry.provider for entry in config.settings.models.values()]
        return "local" in (main_endpoint(config).provider, summariser, *named)
    except NoModel:
        return not config.settings.platforms
    except ThreadkeepError:
        return False  # The command itself will explain.


if __name__ == "__main__":
    sys.exit(not needs_local())
