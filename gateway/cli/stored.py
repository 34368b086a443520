"""For commands that work on the database."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agent.errors import ThreadkeepError
from agent.redaction import redact
from gateway.config.home import Config, Home
from gateway.store.db.database import Database, open_database
from gateway.store.lineages import Lineage, lineages

T = TypeVar("T")

_MOST_LISTED = 20


def with_database(action: Callable[[Config, Database], Awaitable[T]], create: bool = False) -> T:
    async def run(config: Config) -> T:
        if not (create or config.settings.database.url or config.home.database.exists()):
            raise ThreadkeepError(f"{config.home.path} has no sessions yet.")
        config.home.create()
        async with open_database(config.database) as database:
            return await action(config, database)

    return asyncio.run(run(Home.find().load()))


async def latest_first(database: Database) -> list[Lineage]:
    return sorted(
        await lineages(database), key=lambda lineage: (not lineage.requests, -lineage.last_at)
    )


async def find_lineage(database: Database, wanted: str | None) -> Lineage:
    """By id or title, or else the latest."""
    if not (every := await latest_first(database)):
        raise ThreadkeepError("There are no sessions yet.")
    if not wanted:
        return every[0]
    exact = [t for t in every if t.is_called(wanted)]
    found = exact or [
        t
        for t in every
        if wanted.casefold() in t.name.casefold() or t.session.id.startswith(wanted)
    ]
    if len(found) != 1:
        lines = [f"  {t.session.id}  {redact(t.name)}" for t in (found or every)[:_MOST_LISTED]]
        problem = "Several sessions match" if found else "No session matches"
        raise ThreadkeepError("\n".join([f"{problem} {wanted!r}. Give one of these ids:", *lines]))
    return found[0]
