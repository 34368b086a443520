"""The ledger of model calls."""

import asyncio
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Select, func, insert, select, text

from agent.providers.pricing import Cost, Spend
from agent.providers.wire import Usage
from gateway.store import price_sources, rows
from gateway.store.db.database import Database, reads
from gateway.store.db.schema import people, usage
from gateway.store.sessions import Session


class ModelCall(NamedTuple):
    """A call in the ledger, with the time of its answer and what it cost then."""

    at: float
    spend: Spend
    cost: Cost


class Charge(NamedTuple):
    """A call for the ledger, with who pays and what the caps count it as."""

    at: float
    spend: Spend
    payer: str
    cost: Cost


class UsageTotal(NamedTuple):
    """Calls to one model at one price, with their usage and their cost added up."""

    spend: Spend
    cost: Cost
    calls: int


_ADD = insert(usage)
_TOKEN_COLUMNS = list(Usage().tokens)


def add(sql: Connection, session: Session, calls: Iterable[Charge]) -> None:
    """Enter model calls in the ledger."""
    for at, spend, payer, cost in calls:
        row = {
            "conversation_id": session.conversation_id,
            "lineage_id": session.lineage_id,
            "at": at,
            "purpose": spend.purpose,
            "provider": spend.provider,
            "model": spend.model,
            "cache_ttl": spend.cache_ttl,
            "payer": payer,
            "dollars": cost.dollars,
            "price_source": price_sources.encode(cost.source),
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
    return rows.decode_in_batches(sql, query, _to_call)


@reads
def spent_since(sql: Connection, start: float) -> tuple[dict[str, float], dict[str, str]]:
    """The dollars that each identity has spent, and the person that each linked identity is."""
    sums = select(usage.c.payer, func.sum(usage.c.dollars)).where(usage.c.at >= start)
    linked = select(people.c.identity, people.c.person).where(people.c.identity != people.c.person)
    dollars = dict(sql.execute(sums.group_by(usage.c.payer)).all())
    persons = dict(sql.execute(linked).all())
    return dollars, persons


async def load_totals(database: Database, /, **columns: object) -> list[UsageTotal]:
    """The calls that have these column values, added up wherever they share a price."""
    query = _select_totals(*(usage.c[name] == value for name, value in columns.items()))
    return await database.scan(lambda sql: list(map(_to_total, sql.execute(query).all())))


async def totals_since(
    database: Database, start: float, payers: Collection[str]
) -> list[UsageTotal]:
    """These identities' calls since that time, added up wherever they share a price."""
    query = _select_totals(usage.c.at >= start, usage.c.payer.in_(payers))
    found = await database.read(lambda sql: sql.execute(query).all())
    return await asyncio.to_thread(list, map(_to_total, found))  # It may load the catalogue.


def _select_totals(*conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    kind = [usage.c[name] for name in ("purpose", "provider", "model", "cache_ttl", "price_source")]
    sums = [func.sum(usage.c[name]).label(name) for name in [*_TOKEN_COLUMNS, "dollars"]]
    return (
        select(*kind, *sums, func.max(usage.c.at).label("at"), func.count().label("calls"))
        .where(*conditions)
        .group_by(*kind, text("usage.dollars > 0"))  # In format 0001, 0 may stand for unknown.
    )


def _to_total(row: Row[*tuple[Any, ...]]) -> UsageTotal:
    _, spend, cost = _to_call(row)
    return UsageTotal(spend, cost, row.calls)


def _to_call(row: Row[*tuple[Any, ...]]) -> ModelCall:
    used = Usage(**{name: getattr(row, name) for name in _TOKEN_COLUMNS})
    spend = Spend(row.purpose, row.provider, row.model, used, row.cache_ttl)
    if row.price_source:
        source = price_sources.decode(row.price_source)
    else:
        source = price_sources.infer(spend, row.dollars, row.at)
    return ModelCall(row.at, spend, Cost(row.dollars, source))
