"""`threadkeep login`."""

import asyncio
from functools import partial

from agent.providers.device_code import log_in
from gateway.config.home import Home
from gateway.models.endpoints import chatgpt_login


def run_login(home: Home) -> None:
    """Log in to ChatGPT with a device code, and save the tokens in the home."""
    config = home.load()
    home.create()
    asyncio.run(log_in(chatgpt_login(config), partial(print, flush=True)))
    print(f"✓ Logged in. The tokens are in {home.login_file}.")
