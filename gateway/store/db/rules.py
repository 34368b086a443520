"""What a table declares must happen to its rows when data is erased, linked or moved.

erase  /erase removes a person's own conversation, and their words from groups (erasure.py)
link   one conversation absorbs another (`chats.absorb`)
move   a group gets a new chat id (`chats.move`); its two conversations are then linked too

`DeleteRows`, `Reassign` and `Readdress` are carried out for any table that declares them. `Custom`
and `Keep` do nothing but record a decision.
"""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from sqlalchemy import MetaData, Table

Operation = Literal["erase", "link", "move"]

R = TypeVar("R")


@dataclass(frozen=True)
class DeleteRows:
    """On erasing: delete the rows whose column `by` names the conversation, or something of theirs.

    That is one of its sessions or lineages, or one of the person's identities. The rows go in
    batches, so the table's primary key must be one column.
    """

    by: Literal["conversation_id", "session_id", "lineage_id", "identity"]


@dataclass(frozen=True)
class Reassign:
    """On linking: change `conversation_id` from the absorbed conversation to the one that stays."""

    gradually: bool = False  # In batches after the link, as the table grows with every turn.


@dataclass(frozen=True)
class Readdress:
    """On moving: change `chat_id` in the rows that have the group's `platform` and old id."""


@dataclass(frozen=True)
class Custom:
    """Code written for this table handles its rows."""

    function: str  # Where that is, as a dotted name under `gateway.store`.
    reason: str


@dataclass(frozen=True)
class Keep:
    """The rows are deliberately left as they are."""

    reason: str


def declare(
    *,
    erase: list[DeleteRows | Custom | Keep],
    link: list[Reassign | Custom | Keep],
    move: list[Readdress | Custom | Keep],
) -> dict[str, Any]:
    """Build a table's `info`, from its rules for each operation."""
    return {"erase": erase, "link": link, "move": move}


def find_rules(metadata: MetaData, operation: Operation, kind: type[R]) -> list[tuple[Table, R]]:
    """Every rule of one kind, with its table. A table comes before those that it refers to."""
    return [
        (table, rule)
        for table in reversed(metadata.sorted_tables)
        for rule in table.info[operation]
        if isinstance(rule, kind)
    ]
