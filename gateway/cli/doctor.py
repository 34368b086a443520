"""`threadkeep doctor`: try each part, and name the cure for what fails."""

import asyncio
import logging
import shutil
from collections.abc import Awaitable

from agent.clock import REAL_TIME
from agent.errors import ThreadkeepError
from agent.messages import Json
from agent.providers.connections import close_connections
from gateway.cli.checklist import Checklist
from gateway.cli.doctor_models import check_models
from gateway.cli.stored import open_beside_daemon
from gateway.config.home import Config, Home
from gateway.models.describe import pluralise
from gateway.platforms import build_adapters
from gateway.runtime.logs import start_logging
from gateway.store import workers
from gateway.store.db.copying import find_damage
from gateway.store.search.repair import IndexRepair
from gateway.tools.shared import NO_SANDBOX, open_shared_tools

_MIN_FREE_BYTES = 200_000_000


def run_doctor() -> bool:
    """Check every part, and return whether all are sound."""
    start_logging(logging.CRITICAL)
    checklist = Checklist()
    try:
        config = Home.find().load()
    except ThreadkeepError as error:
        return checklist.fail("Settings", str(error))
    print(f"✓ Settings: {config.home.config_file}")
    for warning in config.warnings:
        print(f"! {warning}")
    asyncio.run(_check_parts(config, checklist))
    return checklist.sound


async def _check_parts(config: Config, checklist: Checklist) -> None:
    if not config.settings.platforms:
        print(
            "! Tokens: none is set, so only the terminal chat works. `threadkeep setup` adds one."
        )
    for platform in build_adapters(config.settings):
        await checklist.check(f"{platform.name.title()} token", platform.identify())
        await platform.close()
    await check_models(config, checklist)
    database_works = await checklist.check("Database", _check_database(config))
    if database_works and (config.settings.database.url or config.home.database.exists()):
        await checklist.check("Search index", _check_index(config))
    if database_works and config.settings.database.url:
        await _check_workers(config, checklist)
    async with open_shared_tools(config, lambda line: None) as shared:
        if config.home.path.exists():
            works = await shared.sandbox()
            print("✓ Sandbox: bubblewrap works" if works else f"! Sandbox: {NO_SANDBOX}")
        for server in shared.servers:
            await checklist.check(f"MCP server {server.name}", _count_tools(server.describe()))
    await close_connections()


async def _count_tools(listing: Awaitable[list[Json]]) -> str:
    return pluralise(len(await listing), "tool")


async def _check_database(config: Config) -> str:
    if isinstance(config.database, str):
        async with open_beside_daemon(config):
            return "PostgreSQL answers"
    path = config.database
    if not path.exists():
        return "none yet; the first start makes it"
    if damage := await find_damage(path):
        raise ThreadkeepError(
            f"it is damaged ({damage}). Stop Threadkeep and run `threadkeep restore` with a backup."
        )
    free = shutil.disk_usage(path).free
    if free < _MIN_FREE_BYTES:
        raise ThreadkeepError(
            f"only {free // 10**6} MB are free beside it. Make room on that disk."
        )
    async with open_beside_daemon(config):
        return f"sound, {path.stat().st_size / 10**6:.1f} MB"


async def _check_index(config: Config) -> str:
    async with open_beside_daemon(config) as database:
        was_sound = await IndexRepair(database, REAL_TIME).check()
    return "sound" if was_sound else "was damaged, and has been rebuilt"


async def _check_workers(config: Config, checklist: Checklist) -> None:
    async with open_beside_daemon(config) as database:
        census = await workers.census(database, config.settings.worker.dead_after_seconds)
    if census.reports:
        checklist.confirm("Workers", f"{len(census.reports)} running")
    else:
        checklist.warn("Workers", "none is running, so nobody answers. Start `threadkeep worker`.")
