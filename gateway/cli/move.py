"""`threadkeep move`."""

import asyncio

from agent.clock import REAL_TIME
from agent.errors import ThreadkeepError
from gateway.config.editing import set_setting
from gateway.config.home import Home
from gateway.config.values import postgres_url
from gateway.store.db.database import open_database
from gateway.store.moving import move_store
from gateway.store.search.repair import IndexRepair


def run_move(url: str | None) -> None:
    """Copy the SQLite database to PostgreSQL, and point the settings there."""
    home = Home.find()
    configured = home.load().settings.database.url
    try:
        target = postgres_url(url or configured or "")
    except ValueError as error:
        raise ThreadkeepError(f"The database {error}.") from None
    if not home.database.exists():
        raise ThreadkeepError(f"There is no {home.database} to move. Just set `database.url`.")
    with home.lock_for("run"), home.lock_for("chat"):
        counts = asyncio.run(_move(home, target))
    if target != configured:
        set_setting(home, "database.url", target)
    print(*(f"{count:>10,}  {table}" for table, count in counts.items()), sep="\n")
    print(f"The counts agree, and `database.url` is set. {home.database} is left as it was.")


async def _move(home: Home, url: str) -> dict[str, int]:
    async with open_database(home.database) as old, open_database(url) as new:
        counts = await move_store(old, new)
        index = IndexRepair(new, REAL_TIME)
        index.resume()
        await index.idle()
    return counts
