"""`threadkeep pairing`."""

from agent.clock import REAL_TIME
from gateway.access import pairing
from gateway.access.gate import Gate
from gateway.cli.stored import with_database


def show() -> None:
    print(
        with_database(lambda _, database: pairing.listing(database, REAL_TIME.now()), create=True)
    )


def approve(code: str) -> None:
    print(
        with_database(
            lambda c, db: pairing.approve(Gate(c.settings, db, REAL_TIME), code), create=True
        )
    )


def revoke(who: str) -> None:
    print(with_database(lambda _, database: pairing.revoke(database, who), create=True))
