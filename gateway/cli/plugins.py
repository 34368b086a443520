"""`threadkeep plugins`."""

import asyncio
import logging

from agent.engines.registry import list_engines
from gateway.cli.settings import change
from gateway.config.home import Home
from gateway.plugins.engines import usable_engine
from gateway.runtime.logs import start_logging


def run_plugins(name: str | None) -> None:
    start_logging(logging.WARNING)
    if name:
        change("context.engine", asyncio.run(usable_engine(name, Home.find())).name)
    else:
        asyncio.run(_print_engines(Home.find()))


async def _print_engines(home: Home) -> None:
    """List the engines by precedence. Of two with one name, the first hides the second."""
    selected = home.load().settings.context.engine
    engines = [engine async for engine in list_engines(home.plugins)]
    width = max(len(engine.name) for engine in engines)
    seen = set()
    for engine in engines:
        key = engine.name.casefold()
        hidden = key in seen
        mark = "*" if key == selected.casefold() and not hidden else " "
        remark = ", hidden by the one above" if hidden else ""
        print(f"{mark} {engine.name:{width}}  {engine.source}{remark}")
        seen.add(key)
    if selected.casefold() not in seen:
        print(f"`context.engine` is {selected}, which is not here, so the compressor is used.")
    print("Select one with: threadkeep plugins NAME")
