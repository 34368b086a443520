"""The lossless engine's tree of summaries. A lineage sees only its own nodes."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from sqlalchemy import Connection, delete, insert, select

from agent.messages import replace_surrogates
from agent.session.transcript import Node
from gateway.store.db.database import reads, writes
from gateway.store.db.schema import nodes

_MAX_ID = 2**31 - 1  # The model may ask for any number, and a larger one would fail the query.


@writes
def add(sql: Connection, lineage_id: str, node: Node) -> Node:
    """Store a node, and return it with its id."""
    row = {**asdict(node), "text": replace_surrogates(node.text), "lineage_id": lineage_id}
    del row["id"]
    node_id = sql.execute(insert(nodes).returning(nodes.c.id), row).scalar_one()
    return replace(node, id=node_id)


@reads
def load(sql: Connection, lineage_id: str, ids: Sequence[int]) -> list[Node]:
    """Those of these nodes that are the lineage's, in the order asked for."""
    wanted = nodes.c.id.in_([each for each in ids if 0 < each <= _MAX_ID])
    found = {
        row.id: Node(row.text, row.first, row.last, row.depth, tuple(row.children), row.id)
        for row in sql.execute(select(nodes).filter_by(lineage_id=lineage_id).where(wanted))
    }
    return [found[each] for each in ids if each in found]


def drop_from(sql: Connection, lineage_id: str, message_id: int) -> None:
    """Delete the nodes that cover this message or a later one."""
    sql.execute(delete(nodes).filter_by(lineage_id=lineage_id).where(nodes.c.last >= message_id))
