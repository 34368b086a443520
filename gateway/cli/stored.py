"""What the commands that work on the database share: opening it, and finding a lineage."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import partial
from typing import TypeVar

from agent.errors import ThreadkeepError
from agent.redaction import redact
from gateway.config.home import Config, Home
from gateway.config.problems import ConfigError
from gateway.store import retiring
from gateway.store.db.database import Database, open_database
from gateway.store.lineages import Lineage, list_lineages

T = TypeVar("T")

_MAX_LISTED = 20
_OLDER_DAEMON_RUNS = (
    "An older Threadkeep is using the database, so it cannot be upgraded. "
    "Restart the daemon with this release, or stop it."
)


def with_database(action: Callable[[Config, Database], Awaitable[T]], create: bool = False) -> T:
    """Run an action on the home's database. A missing one is an error, unless `create` is set."""

    async def run(config: Config) -> T:
        if not (create or config.settings.database.url or config.home.database.exists()):
            raise ThreadkeepError(f"{config.home.path} has no sessions yet. Check THREADKEEP_HOME.")
        config.home.create()
        async with open_beside_daemon(config) as database:
            return await action(config, database)

    return asyncio.run(run(Home.find().load()))


def open_beside_daemon(config: Config) -> AbstractAsyncContextManager[Database]:
    """Open the database for a command, which must not upgrade it under an older daemon."""
    return open_database(config.database, partial(without_daemon, config, _OLDER_DAEMON_RUNS))


@asynccontextmanager
async def without_daemon(config: Config, refusal: str, database: Database) -> AsyncIterator[None]:
    """Hold the home's lock. Refuse if a daemon has it, or if a gateway is active on PostgreSQL."""
    if config.settings.database.url and await retiring.has_active_gateway(database):
        raise ThreadkeepError(refusal)
    with ExitStack() as stack:
        try:
            stack.enter_context(config.home.lock_for("run"))
        except ConfigError:
            raise ThreadkeepError(refusal) from None
        yield


async def latest_first(database: Database) -> list[Lineage]:
    """Every lineage, the most recently used first and the empty ones last."""
    return sorted(
        await list_lineages(database), key=lambda lineage: (not lineage.requests, -lineage.last_at)
    )


async def find_lineage(database: Database, wanted: str | None) -> Lineage:
    """The one lineage that `wanted` names, wholly or in part, or without that the latest."""
    every = await latest_first(database)
    if not every:
        raise ThreadkeepError("There are no sessions yet.")
    if not wanted:
        return every[0]
    found = [lineage for lineage in every if lineage.is_called(wanted)]
    if not found:
        found = [lineage for lineage in every if _matches_in_part(lineage, wanted)]
    if len(found) != 1:
        listed = (found or every)[:_MAX_LISTED]
        lines = [f"  {lineage.session.id}  {redact(lineage.name)}" for lineage in listed]
        problem = "Several sessions match" if found else "No session matches"
        raise ThreadkeepError("\n".join([f"{problem} {wanted!r}. Give one of these ids:", *lines]))
    return found[0]


def _matches_in_part(lineage: Lineage, wanted: str) -> bool:
    return wanted.casefold() in lineage.name.casefold() or lineage.session.id.startswith(wanted)
