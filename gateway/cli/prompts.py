"""What the steps of `threadkeep setup` share: asking a question, and saving a secret."""

import os
import sys

import typer

from agent.redaction import redact, register_secret
from gateway.config.home import Home


def ask(question: str, default: str = "") -> str:
    """What the user types, which is empty for Enter. The default is only shown."""
    shown = f"{question} [{redact(default)}]" if default else question
    return str(typer.prompt(shown, default="", show_default=False)).strip()


def ask_secret(question: str) -> str:
    """Ask without echo, and have the answer masked in all later output."""
    answer = typer.prompt(question, default="", show_default=False, hide_input=sys.stdin.isatty())
    secret = str(answer).strip()
    register_secret(secret)
    return secret


def save_variables(home: Home, values: dict[str, str]) -> None:
    """Write variables to .env, and warn of any that the environment overrides."""
    home.write_env(values)
    for name, value in values.items():
        if os.environ.get(name, value) != value:
            print(f"{name} is also set in the environment, which takes precedence.")
