"""The ledger of model calls."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select, text

from agent.providers.pricing import Spend, UsageTotal
from agent.providers.wire import Usage
from gateway.store.db.database import reads
from gateway.store.db.schema import people, usage
from gateway.store.sessions import Session

ModelCall = tuple[float, Spend]  # With the time of its answer.
Charge = tuple[float, Spend, str, float]  # Also with who pays, and how many dollars.

_ADD = insert(usage)
_COUNTS = list(Usage.__dataclass_fields__)
_PRICE_STEP = 8_000  # Prices change with a prompt's size only at multiples of this.


def add(sql: Connection, session: Session, calls: Iterable[Charge]) -> None:
    owner = {"conversation_id": session.conversation_id, "lineage_id": session.lineage_id}
    for at, spend, payer, dollars in calls:
        values = vars(spend) | owner | {"at": at, "payer": payer, "dollars": dollars}
        sql.execute(_ADD, vars(values.pop("usage")) | values)


@reads
def history(sql: Connection, session: Session) -> list[ModelCall]:
    query = select(usage).filter_by(
        conversation_id=session.conversation_id, lineage_id=session.lineage_id
    )
    return [(row.at, _spend(row)) for row in sql.execute(query.order_by(usage.c.at, usage.c.id))]


@reads
def spent_since(sql: Connection, start: float) -> tuple[dict[str, float], dict[str, str]]:
    """Dollars by identity, and the person that each linked identity is."""
    sums = select(usage.c.payer, func.sum(usage.c.dollars)).where(usage.c.at >= start)
    linked = select(people.c.identity, people.c.person).where(people.c.identity != people.c.person)
    return dict(sql.execute(sums.group_by(usage.c.payer)).all()), dict(sql.execute(linked).all())


@reads
def tallies(sql: Connection, /, **owner: object) -> list[UsageTotal]:
    """The calls, added up wherever they share a price."""
    kind = [usage.c.purpose, usage.c.provider, usage.c.model, usage.c.cache_ttl]
    sums = [func.sum(usage.c[name]).label(name) for name in _COUNTS]
    query = select(*kind, *sums, func.count().label("calls")).select_from(usage).filter_by(**owner)
    grouped = query.group_by(*kind, text(f"(usage.prompt_tokens - 1) / {_PRICE_STEP}"))
    return [UsageTotal(_spend(row), row.calls) for row in sql.execute(grouped)]


def _spend(row: Row[*tuple[Any, ...]]) -> Spend:
    used = Usage(**{name: getattr(row, name) for name in _COUNTS})
    return Spend(row.purpose, row.provider, row.model, used, row.cache_ttl)
