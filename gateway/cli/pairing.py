"""`threadkeep pairing`."""

from agent.clock import REAL_TIME
from gateway.access import pairing
from gateway.access.gate import Gate
from gateway.cli.stored import with_database
from gateway.config.home import Config
from gateway.store.db.database import Database


def show() -> None:
    """Print who is waiting and who is paired."""
    print(
        with_database(
            lambda _, database: pairing.list_people(database, REAL_TIME.now()), create=True
        )
    )


def approve(code: str) -> None:
    """Let in the holder of a pairing code."""

    async def redeem(config: Config, database: Database) -> str:
        return await pairing.approve(Gate(config.settings, database, REAL_TIME), code)

    print(with_database(redeem, create=True))


def revoke(who: str) -> None:
    """Unpair one person."""
    print(with_database(lambda _, database: pairing.revoke(database, who), create=True))
