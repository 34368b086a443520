"""`threadkeep pairing`."""

from collections.abc import Awaitable, Callable

from agent.clock import REAL_TIME
from gateway.access import pairing
from gateway.cli.stored import with_database
from gateway.config.home import Config
from gateway.store import effects
from gateway.store.db.database import Database
from gateway.store.effects import Effect


def show() -> None:
    """Print who is waiting and who is paired."""
    print(with_database(lambda _, db: pairing.list_people(db, REAL_TIME.now()), create=True))


def approve(code: str) -> None:
    """Let in the holder of a pairing code."""
    _commit(lambda database: pairing.approve(database, code, REAL_TIME.now()))


def revoke(who: str) -> None:
    """Unpair one person."""
    _commit(lambda database: pairing.revoke(database, who))


def _commit(prepare: Callable[[Database], Awaitable[Effect]]) -> None:
    async def commit(_: Config, database: Database) -> str | None:
        effect = await prepare(database)
        await effects.commit(database, effect.changes)
        return effect.reply

    print(with_database(commit, create=True))
