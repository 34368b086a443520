"""What the agent needs from whoever stores a conversation."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from agent.events import Compacted, Skipped
from agent.messages import NO_STANDING, Message, Standing
from agent.providers.pricing import Payer, Spend
from agent.session.state import SessionState


@dataclass(frozen=True)
class Passage:
    """A part of an original message that a search found."""

    id: int  # Passages are numbered in the order in which they were said.
    message_id: int
    speaker: str
    at: float
    text: str
    offset: int = 0


@dataclass(frozen=True)
class SearchQuery:
    """What to look for among the originals, and what to leave out."""

    text: str
    skip: frozenset[int] = frozenset()  # Messages to leave out.
    before: int | None = None  # Leave out this message and later ones, even from the weights.
    this_lineage: bool = False  # Whether to leave out the conversation's other lineages.
    hidden_too: bool = False  # For a person: include what was undone, or refused by a filter.


@dataclass(frozen=True)
class SearchResult:
    """The passages that a search found, and how good the best match is."""

    passages: list[Passage] = field(default_factory=list)  # The best first.
    coverage: float = 0  # The share of the query's weight that the best match holds.
    rarity: float = 0  # That match's weight, where 1 is a word that occurs only once.
    partial: bool = False  # The index is being rebuilt, so more may exist.


@dataclass(frozen=True)
class Node:
    """A summary in the lossless engine's tree. It never changes."""

    text: str  # Empty until a summariser has worked.
    first: int  # It stands for the originals from this id
    last: int  # to this one.
    depth: int = 0
    children: tuple[int, ...] = ()
    id: int = 0


class Archive(Protocol):
    """One conversation's originals, whether or not they are still in the context."""

    async def read(self, message_id: int) -> Message | None: ...

    async def between(self, first: int, last: int, limit: int | None = None) -> list[Message]: ...

    async def search(self, query: SearchQuery) -> SearchResult: ...


class Transcript(Archive, Payer, Protocol):
    """A log that only grows, and the view of it that the model sees."""

    messages: list[Message]  # The view.
    state: SessionState

    @property
    def lineage_id(self) -> str:
        """The id of the first session, which stays the same through every compaction."""

    async def append(self, *messages: Message) -> None:
        """Store messages and add them, with their ids, to the view."""

    async def append_shortened(
        self, message: Message, shorten: Callable[[Message], Message]
    ) -> None:
        """Store the message whole, and add only its stand-in to the view."""

    async def commit(self, snapshot: Sequence[Message], result: Compacted) -> Compacted | Skipped:
        """Replace `snapshot` at one stroke, unless another compaction got there first."""

    async def rewrite(self, messages: list[Message]) -> None:
        """Store a repaired view, which is not a compaction."""

    async def mark_boundary(self, result: Compacted) -> None:
        """Count a compaction that a server has made of its own copy. The view stays as it is."""

    async def annotate(self, recalled: str) -> None:
        """Store quotations with the last message, before it is sent."""

    async def mark_refused(self, message_ids: Collection[int]) -> None:
        """Keep these originals out of searches, summaries and the reading for facts."""

    async def save_state(self) -> None: ...

    async def standing(self) -> Standing: ...

    async def add_node(self, node: Node) -> Node:
        """Store it, and give it back with its id."""

    async def nodes(self, ids: Sequence[int]) -> list[Node]:
        """Those of them that are this lineage's, in that order."""


@dataclass
class MemoryTranscript:
    """A `Transcript` in memory, with no database and no search behind it."""

    messages: list[Message]
    state: SessionState = field(default_factory=SessionState)
    lineage_id: str = ""
    originals: list[Message] = field(default_factory=list)
    spent: list[Spend] = field(default_factory=list)
    tree: list[Node] = field(default_factory=list)

    async def append(self, *messages: Message) -> None:
        for message in messages:
            self.originals.append({**message, "id": len(self.originals) + 1})
            self.messages.append(self.originals[-1])

    async def append_shortened(
        self, message: Message, shorten: Callable[[Message], Message]
    ) -> None:
        await self.append(message)
        self.messages[-1] = shorten(self.messages[-1])

    async def permit_call(self) -> None:
        pass

    async def commit(self, snapshot: Sequence[Message], result: Compacted) -> Compacted:
        self.messages = [*result.messages, *self.messages[len(snapshot) :]]
        return result

    async def rewrite(self, messages: list[Message]) -> None:
        self.messages = messages

    async def annotate(self, recalled: str) -> None:
        self.messages[-1] = {**self.messages[-1], "recalled": recalled}

    async def mark_refused(self, message_ids: Collection[int]) -> None:
        self.originals = [
            {**message, "refused": True} if message["id"] in message_ids else message
            for message in self.originals
        ]

    async def save_state(self) -> None:
        pass

    async def mark_boundary(self, result: Compacted) -> None:
        pass

    async def standing(self) -> Standing:
        return NO_STANDING

    def record(self, spend: Spend) -> None:
        self.spent.append(spend)

    async def read(self, message_id: int) -> Message | None:
        return next(iter(await self.between(message_id, message_id)), None)

    async def between(self, first: int, last: int, limit: int | None = None) -> list[Message]:
        found = [m for m in self.originals if first <= m["id"] <= last and "refused" not in m]
        return found[:limit]

    async def add_node(self, node: Node) -> Node:
        self.tree.append(replace(node, id=len(self.tree) + 1))
        return self.tree[-1]

    async def nodes(self, ids: Sequence[int]) -> list[Node]:
        return [self.tree[each - 1] for each in ids if 0 < each <= len(self.tree)]

    async def search(self, query: SearchQuery) -> SearchResult:
        return SearchResult()
