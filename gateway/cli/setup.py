"""`threadkeep setup`: ask for keys and tokens, check each against its service, and save it."""

import asyncio
import logging
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import typer
from pydantic import ValidationError

from agent.errors import ThreadkeepError
from agent.providers.connections import close_connections
from agent.providers.endpoint import Endpoint
from agent.providers.listing import with_default_model
from agent.providers.model import Model
from agent.providers.servers import PROVIDERS
from agent.providers.windows import CAUTIOUS_WINDOW, ModelLimits
from agent.providers.wire import Request
from agent.redaction import hide_known, register_secret
from gateway.cli.login import run_login
from gateway.config.editing import set_setting
from gateway.config.home import Config, Home
from gateway.config.models import ModelSettings
from gateway.config.platforms import PLATFORMS, PlatformSettings, PlatformSpec
from gateway.config.problems import explain
from gateway.config.schema import Settings
from gateway.models.auto_provider import NoModel
from gateway.models.endpoints import main_endpoint
from gateway.platforms import build_adapters
from gateway.platforms.base import TryLater, Undeliverable
from gateway.runtime.logs import start_logging


def run_setup() -> None:
    """Set up the model, and then each platform in the table."""
    home = Home.find()
    start_logging(logging.CRITICAL)
    print(f"Settings go to {home.path}. Enter keeps what is there, or skips a step.\n")
    _retry_step(partial(_set_up_model, home))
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


def _set_up_model(home: Home) -> None:
    """Ask for a provider, its key and a model, try them, and save what has changed."""
    config = home.load()
    old = config.settings.model
    current = _current_provider(config)
    provider = _ask(f"Model provider ({', '.join(PROVIDERS)})", current).lower()
    if not provider:
        return
    of_any_provider = old.model_dump(include={"fallbacks", "auth_url", "codex_command"})
    kept = old if provider == current else ModelSettings(**of_any_provider)
    server = PROVIDERS.get(provider, PROVIDERS["custom"])
    ModelSettings.model_validate({"provider": provider})  # Refuse a wrong name before asking on.

    answers: dict[str, Any] = {"provider": provider, "base_url": kept.base_url}
    if provider == "custom":
        answers["base_url"] = _ask("Server address", kept.base_url or "http://localhost:11434/v1")
    if provider == "openai-codex" and not home.login_file.exists():
        run_login(home)
    keyless = provider in ("local", "openai-codex")
    key = "" if keyless else _ask_secret(server.key_variable or "API key, if it needs one")
    answers["default"] = _ask("Model", kept.default or server.default_model) or None
    model = ModelSettings.model_validate(
        kept.model_dump(exclude_defaults=True) | answers | {"api_key": key or kept.api_key}
    )
    if provider != "local":
        settings = config.settings.model_copy(update={"model": model})
        endpoint = main_endpoint(replace(config, settings=settings))
        print(f"✓ {asyncio.run(_check_model(endpoint))} answers.")

    if key and server.key_variable:
        _save_variables(home, {server.key_variable: key})
        model = model.model_copy(update={"api_key": None})
    for name, value in model.model_dump().items():
        if value != old.model_dump()[name]:
            set_setting(home, f"model.{name}", str(value or ""))


def _current_provider(config: Config) -> str:
    """The provider that the settings lead to, even if it lacks something. Empty if none."""
    try:
        return main_endpoint(config).provider
    except NoModel:
        return ""
    except ThreadkeepError:
        return config.settings.model.provider


async def _check_model(endpoint: Endpoint) -> str:
    """Have the model answer once, and return its name."""
    try:
        endpoint = await with_default_model(endpoint)
        request = Request([{"role": "user", "content": "Say OK."}], max_tokens=16, retry_seconds=0)
        await Model(endpoint, ModelLimits(CAUTIOUS_WINDOW)).complete(request)
    finally:
        await close_connections()
    return endpoint.model


def _set_up_platform(home: Home, spec: PlatformSpec) -> None:
    """Ask for a platform's token and users, check the token, and save both in .env."""
    name = spec.name
    old = home.load().settings.platform_sections[name]
    token = _ask_secret(f"{name.title()} bot token, from {spec.token_source}") or old.token
    if not token:
        return
    settings = Settings.model_validate({name: old.model_dump() | {"token": token}})
    print(f"✓ The token is {asyncio.run(_identify(settings))}'s.")
    users = _ask(f"{name.title()} user ids that may talk to it", ",".join(old.allowed_users))
    allowed = PlatformSettings.model_validate({"allowed_users": users}).allowed_users
    if not allowed:
        print("Nobody is allowed yet. At its start the bot prints a code that makes you its owner.")
    if token != old.token:
        _save_variables(home, {spec.token_variable: token})
    if allowed != old.allowed_users:
        _save_variables(home, {spec.users_variable: ",".join(allowed)})


async def _identify(settings: Settings) -> str:
    """Return the bot's name on the one platform that these settings have a token for."""
    [platform] = build_adapters(settings)
    try:
        return await platform.identify()
    finally:
        await platform.close()


def _save_variables(home: Home, values: dict[str, str]) -> None:
    """Write variables to .env, and warn of any that the environment overrides."""
    home.write_env(values)
    for name, value in values.items():
        if os.environ.get(name, value) != value:
            print(f"{name} is also set in the environment, which takes precedence.")


def _ask(question: str, default: str) -> str:
    return str(typer.prompt(question, default=default, show_default=bool(default))).strip()


def _ask_secret(question: str) -> str:
    """Ask without echo, and have the answer masked in all later output."""
    answer = typer.prompt(question, default="", show_default=False, hide_input=sys.stdin.isatty())
    secret = str(answer).strip()
    register_secret(secret)
    return secret
