"""`threadkeep config`."""

import json
import os
import sys

from ruamel.yaml import YAML

from gateway.config.editing import get_setting, set_setting
from gateway.config.home import Home
from gateway.config.schema import VARIABLES


def show(name: str | None) -> None:
    """Print one setting, a section, or everything, with secrets masked."""
    value = get_setting(Home.find(), name)
    if isinstance(value, dict):
        YAML().dump(value, sys.stdout)
    else:
        print(value if isinstance(value, str) else json.dumps(value))


def change(name: str, value: str) -> None:
    """Save one setting, and warn if a variable overrides it, or one that it refers to is unset."""
    home = Home.find()
    warnings = set_setting(home, name, value)
    print(f"Saved {name} in {home.config_file}. A running Threadkeep reads it at its next start.")
    for warning in warnings:
        print(warning, file=sys.stderr)
    for variable, path in VARIABLES.items():
        if name == ".".join(path) and (os.environ.get(variable) or variable in home.read_env()):
            print(f"{variable} is set too, and takes precedence.", file=sys.stderr)
