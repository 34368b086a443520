"""`threadkeep setup`: ask for keys and tokens, check each against its service, and save it."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

import typer
from pydantic import ValidationError

from agent.errors import ThreadkeepError, reword_cures
from agent.redaction import hide_known
from gateway.cli.prompts import ask, ask_secret, save_variables
from gateway.cli.setup_model import CURES, set_up_model
from gateway.config.home import Home
from gateway.config.platforms import PLATFORMS, PlatformSettings, PlatformSpec
from gateway.config.problems import explain
from gateway.config.schema import Settings
from gateway.platforms import build_adapters
from gateway.platforms.base import TryLater, Undeliverable
from gateway.runtime.logs import start_logging


def run_setup() -> None:
    """Set up the model, and then each platform in the table."""
    home = Home.find()
    start_logging(logging.CRITICAL)
    reword_cures(CURES)
    print(f"Settings go to {home.path}. Enter keeps what is there, or skips a step.\n")
    _retry_step(partial(set_up_model, home))
    for spec in PLATFORMS.values():
        _retry_step(partial(_set_up_platform, home, spec))
    command = "run" if home.load().settings.platforms else "chat"
    print(f"\nDone. Start with `threadkeep {command}`.")


def _retry_step(step: Callable[[], None]) -> None:
    """Run a step until it succeeds or the user gives up."""
    while True:
        try:
            return step()
        except ValidationError as error:
            print("✗", " ".join(map(explain, error.errors())))
        except (ThreadkeepError, TryLater, Undeliverable) as error:
            print("✗", hide_known(str(error)))
        if not typer.confirm("That was not saved. Try again?", default=True):
            return None


def _set_up_platform(home: Home, spec: PlatformSpec) -> None:
    """Ask for a platform's token and users, check the token, and save both in .env."""
    name = spec.name
    old = home.load().settings.platform_sections[name]
    token = ask_secret(f"{name.title()} bot token, from {spec.token_source}") or old.token
    if not token:
        return
    settings = Settings.model_validate({name: old.model_dump() | {"token": token}})
    print(f"✓ The token is {asyncio.run(_identify(settings))}'s.")
    old_users = ",".join(old.allowed_users)
    users = ask(f"{name.title()} user ids that may talk to it", old_users) or old_users
    allowed = PlatformSettings.model_validate({"allowed_users": users}).allowed_users
    if not allowed:
        print("Nobody is allowed yet. At its start the bot prints a code that makes you its owner.")
    if token != old.token:
        save_variables(home, {spec.token_variable: token})
    if allowed != old.allowed_users:
        save_variables(home, {spec.users_variable: ",".join(allowed)})


async def _identify(settings: Settings) -> str:
    """Return the bot's name on the one platform that these settings have a token for."""
    [platform] = build_adapters(settings)
    try:
        return await platform.identify()
    finally:
        await platform.close()
