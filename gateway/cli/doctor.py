"""`threadkeep doctor`: try each part, and name the cure for what fails."""

import asyncio
import logging
import shutil
from collections.abc import Awaitable
from dataclasses import dataclass

from agent.clock import REAL_TIME
from agent.context.context import Context
from agent.errors import ThreadkeepError
from agent.messages import Json
from agent.providers.http import close_connections
from agent.providers.wire import Request
from agent.redaction import hide_known
from agent.session.transcript import MemoryTranscript
from agent.tools.registry import ToolError
from gateway.config.home import Config, Home
from gateway.conversation.conversation import SYSTEM
from gateway.models.describe import describe_model, pluralise
from gateway.models.registry import ModelRegistry
from gateway.platforms import configured
from gateway.platforms.base import TryLater, Undeliverable
from gateway.runtime.logs import start_logging
from gateway.store.db.copying import damage_in
from gateway.store.db.database import open_database
from gateway.store.search.repair import IndexRepair
from gateway.tools.shared import NO_SANDBOX, open_shared_tools

_SECONDS = 1_800  # Long enough to rebuild a large index.
_LEAST_SPACE = 200_000_000


@dataclass
class Checklist:
    sound: bool = True

    async def check(self, part: str, attempt: Awaitable[str]) -> bool:
        try:
            print(f"✓ {part}: {hide_known(await asyncio.wait_for(attempt, _SECONDS))}")
        except (TryLater, Undeliverable, TimeoutError) as error:
            return self.fail(
                part, f"it cannot be reached ({error}). Check the network and its `base_url`."
            )
        except (ThreadkeepError, ToolError) as error:
            return self.fail(part, str(error))
        return True

    def fail(self, part: str, problem: str) -> bool:
        print(f"✗ {part}: {hide_known(problem)}")
        self.sound = False
        return False


def run_doctor() -> bool:
    start_logging(logging.CRITICAL)
    checklist = Checklist()
    try:
        config = Home.find().load()
    except ThreadkeepError as error:
        return checklist.fail("Settings", str(error))
    print(
        f"✓ Settings: {config.home.config_file}",
        *(f"! {line}" for line in config.warnings),
        sep="\n",
    )
    asyncio.run(_examine(config, checklist))
    return checklist.sound


async def _examine(config: Config, checklist: Checklist) -> None:
    if not config.settings.platforms:
        print(
            "! Tokens: none is set, so only the terminal chat works. `threadkeep setup` adds one."
        )
    for platform in configured(config.settings):
        await checklist.check(f"{platform.name.title()} token", platform.identify())
        await platform.close()
    await checklist.check("Model and window", _model(config))
    if await checklist.check("Database", _database(config)) and (
        config.settings.database.url or config.home.database.exists()
    ):
        await checklist.check("Search index", _index(config))
    async with open_shared_tools(config, lambda line: None) as shed:
        if config.home.path.exists():
            works = await shed.sandbox()
            print("✓ Sandbox: bubblewrap works" if works else f"! Sandbox: {NO_SANDBOX}")
        for server in shed.servers:
            await checklist.check(f"MCP server {server.name}", _counted(server.describe()))
    await close_connections()


async def _counted(listing: Awaitable[list[Json]]) -> str:
    return pluralise(len(await listing), "tool")


async def _model(config: Config) -> str:
    models = await ModelRegistry.start(config, REAL_TIME, lambda line: print(f"! {line}"))
    try:
        setup = await models.setup()
        for model in filter(None, [setup.model, setup.summary_model]):
            await model.complete(
                Request([{"role": "user", "content": "Say OK."}], max_tokens=16, retry_seconds=0)
            )
        return "; ".join(describe_model(Context(MemoryTranscript([SYSTEM]), setup)))
    finally:
        await models.close()


async def _database(config: Config) -> str:
    if isinstance(path := config.database, str):
        async with open_database(path):
            return "PostgreSQL answers"
    if not path.exists():
        return "none yet; the first start makes it"
    if damage := await asyncio.to_thread(damage_in, path):
        raise ThreadkeepError(
            f"it is damaged ({damage}). Stop Threadkeep and run `threadkeep restore` with a backup."
        )
    if (free := shutil.disk_usage(path).free) < _LEAST_SPACE:
        raise ThreadkeepError(
            f"only {free // 10**6} MB are free beside it. Make room on that disk."
        )
    async with open_database(path):
        return f"sound, {path.stat().st_size / 10**6:.1f} MB"


async def _index(config: Config) -> str:
    async with open_database(config.database) as database:
        return (
            "sound"
            if await IndexRepair(database, REAL_TIME).check()
            else "was damaged, and has been rebuilt"
        )
