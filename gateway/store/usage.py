"""The ledger of model calls."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, func, insert, select, text

from agent.providers.pricing import Spend, UsageTotal
from agent.providers.wire import Usage
from gateway.store import rows
from gateway.store.db.database import reads
from gateway.store.db.schema import people, usage
from gateway.store.sessions import Session


class ModelCall(NamedTuple):
    """A call in the ledger, with the time of its answer."""

    at: float
    spend: Spend


class Charge(NamedTuple):
    """A call for the ledger, with who pays and what the caps count it as."""

    at: float
    spend: Spend
    payer: str
    dollars: float


_ADD = insert(usage)
_TOKEN_COLUMNS = list(Usage().tokens)
_PRICE_STEP = 8_000  # Prices change with a prompt's size only at multiples of this.


def add(sql: Connection, session: Session, calls: Iterable[Charge]) -> None:
    """Enter model calls in the ledger."""
    for at, spend, payer, dollars in calls:
        row = {
            "conversation_id": session.conversation_id,
            "lineage_id": session.lineage_id,
            "at": at,
            "purpose": spend.purpose,
            "provider": spend.provider,
            "model": spend.model,
            "cache_ttl": spend.cache_ttl,
            "payer": payer,
            "dollars": dollars,
            **spend.usage.tokens,
        }
        sql.execute(_ADD, row)


@reads
def history(sql: Connection, session: Session) -> list[ModelCall]:
    """Every model call of a session's lineage, oldest first."""
    query = select(usage).filter_by(
        conversation_id=session.conversation_id, lineage_id=session.lineage_id
    )
    query = query.order_by(usage.c.at, usage.c.id)
    return rows.decode_in_batches(sql, query, lambda row: ModelCall(row.at, _to_spend(row)))


@reads
def spent_since(sql: Connection, start: float) -> tuple[dict[str, float], dict[str, str]]:
    """The dollars that each identity has spent, and the person that each linked identity is."""
    sums = select(usage.c.payer, func.sum(usage.c.dollars)).where(usage.c.at >= start)
    linked = select(people.c.identity, people.c.person).where(people.c.identity != people.c.person)
    dollars = dict(sql.execute(sums.group_by(usage.c.payer)).all())
    persons = dict(sql.execute(linked).all())
    return dollars, persons


@reads
def load_totals(sql: Connection, /, **columns: object) -> list[UsageTotal]:
    """The calls that have these column values, added up wherever they share a price."""
    kind = [usage.c.purpose, usage.c.provider, usage.c.model, usage.c.cache_ttl]
    sums = [func.sum(usage.c[name]).label(name) for name in _TOKEN_COLUMNS]
    query = (
        select(*kind, *sums, func.count().label("calls")).select_from(usage).filter_by(**columns)
    )
    grouped = query.group_by(*kind, text(f"(usage.prompt_tokens - 1) / {_PRICE_STEP}"))
    return [UsageTotal(_to_spend(row), row.calls) for row in sql.execute(grouped)]


def _to_spend(row: Row[*tuple[Any, ...]]) -> Spend:
    used = Usage(**{name: getattr(row, name) for name in _TOKEN_COLUMNS})
    return Spend(row.purpose, row.provider, row.model, used, row.cache_ttl)
