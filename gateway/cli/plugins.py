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
        asyncio.run(_list(Home.find()))


async def _list(home: Home) -> None:
    selected, seen = home.load().settings.context.engine, set()
    every = [offer async for offer in list_engines(home.plugins)]
    width = max(len(offer.name) for offer in every)
    for offer in every:
        hidden = (key := offer.name.casefold()) in seen
        mark = "*" if key == selected.casefold() and not hidden else " "
        remark = ", hidden by the one above" if hidden else ""
        print(f"{mark} {offer.name:{width}}  {offer.source}{remark}")
        seen.add(key)
    if selected.casefold() not in seen:
        print(f"`context.engine` is {selected}, which is not here, so the compressor is used.")
    print("Select one with: threadkeep plugins NAME")
