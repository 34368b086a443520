"""A conversation's transcript in the database, with its current view in memory."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, Select

from agent.clock import Clock
from agent.events import Compacted, Skipped
from agent.messages import Message, Standing
from agent.providers.pricing import Spend
from agent.session.state import SessionState
from agent.session.transcript import Node, SearchQuery, SearchResult
from gateway.config.schema import Settings
from gateway.envelopes import Chat, InboxItem, OutboxItem, Post
from gateway.store import compactions, drafts, inbox, nodes, outbox, rows, sessions, standing, usage
from gateway.store.compactions import Compaction
from gateway.store.db import schema
from gateway.store.db.database import Database
from gateway.store.search import index, retrieval
from gateway.store.search.repair import IndexRepair
from gateway.store.session_state import state_to_json
from gateway.store.sessions import NO_CHOICE, ModelChoice, Session
from gateway.store.spending_caps import PendingCharges, SpendingCaps
from gateway.store.standing import ChatChoices

P = ParamSpec("P")
T = TypeVar("T")


def _shielded(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Have a method finish even if it is cancelled, so that memory and database never disagree."""

    @wraps(method)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        task = asyncio.create_task(method(*args, **kwargs))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            await task
            raise

    return run


@dataclass(frozen=True)
class TranscriptStore:
    """Opens transcripts, and holds what they share."""

    database: Database
    clock: Clock
    settings: Settings
    index: IndexRepair
    caps: SpendingCaps

    async def open(
        self, conversation_id: int, system: Message, *, view: bool = True, claim: bool = True
    ) -> "StoredTranscript":
        """The conversation's current session, or else its first, which begins with `system`.

        Without `view` it can only be appended to. `claim` makes it the session's only writer.
        """

        def load(sql: Connection) -> StoredTranscript:
            session, state, choice = sessions.current(sql, conversation_id)
            if session is None:
                session = sessions.start(sql, conversation_id, self.clock.now())
                messages = [rows.add(sql, session.id, system, self.clock.now())]
            else:
                messages = rows.view(sql, session.id) if view else []
                session = sessions.claim(sql, session) if claim else session
            return StoredTranscript(self, session, messages, state, choice)

        return await self.database.write(load)

    def blank(self, system: Message) -> "StoredTranscript":
        """A transcript of no conversation, to measure an empty context with. Never write to it."""
        return StoredTranscript(self, Session("", 0, ""), [system], SessionState())


class StoredTranscript:
    """The agent's `Transcript` for one session, and the writes that begin and end its turns.

    Each write is one transaction, which also saves the session's state and the model calls since
    the last. It raises `StaleSession` if anybody else has claimed the session meanwhile.
    """

    def __init__(
        self,
        store: TranscriptStore,
        session: Session,
        messages: list[Message],
        state: SessionState,
        choice: ModelChoice = NO_CHOICE,
    ) -> None:
        self.session = session
        self.messages = messages
        self.state = state
        self.choice = choice  # As it was when this was opened.
        self.charges = PendingCharges(store.caps)
        self._posts: list[tuple[Chat, Post]] = []
        self._store = store
        self._database = store.database
        self._clock = store.clock

    @property
    def lineage_id(self) -> str:
        return self.session.lineage_id

    def record(self, spend: Spend) -> None:
        self.charges.record(spend)

    async def permit_call(self) -> None:
        await self.charges.permit_call()

    def post_with_next_write(self, chat: Chat, post: Post) -> None:
        """Have a post enter the outbox in the transaction that stores what it says."""
        self._posts.append((chat, post))

    async def _write(self, change: Callable[[Connection], T]) -> T:
        charges = self.charges.take()
        posts, self._posts = self._posts, []

        def transaction(sql: Connection) -> T:
            sessions.save_state(sql, self.session, self.state)
            usage.add(sql, self.session, charges)
            for chat, post in posts:
                outbox.add(sql, chat, [post])
            return change(sql)

        return await self._store.index.despite_damage(lambda: self._database.write(transaction))

    @_shielded
    async def save_state(self) -> None:
        await self._write(lambda sql: None)

    # Sessions

    async def start_afresh(self, system: Message) -> "StoredTranscript":
        """End this session, and open a new one. These messages stay searchable from it."""

        def switch(sql: Connection) -> StoredTranscript:
            now = self._clock.now()
            sessions.end(sql, self.session, "new", now)
            session = sessions.start(sql, self.session.conversation_id, now)
            messages = [rows.add(sql, session.id, system, now)]
            return StoredTranscript(self._store, session, messages, self.state.for_next_session())

        return await self._write(switch)

    async def resume(self, earlier: Session) -> "StoredTranscript":
        """End this session, and open an earlier one where it stood."""

        def switch(sql: Connection) -> None:
            sessions.end(sql, self.session, "resume", self._clock.now())
            sessions.make_current(sql, earlier)

        await self._write(switch)
        return await self._store.open(earlier.conversation_id, self.messages[0])

    async def set_title(self, title: str) -> None:
        await self._write(
            lambda sql: sessions.change(sql, self.session, title=title, title_number=1)
        )
        self.session = replace(self.session, title=title, title_number=1)

    # Appending

    def _add(self, sql: Connection, messages: Sequence[Message]) -> list[Message]:
        stored = [rows.add(sql, self.session.id, m, self._clock.now()) for m in messages]
        for message in stored:
            index.add(sql, self.session.conversation_id, message)
        return stored

    @_shielded
    async def append(self, *messages: Message) -> None:
        self.messages += await self._write(lambda sql: self._add(sql, messages))

    @_shielded
    async def append_shortened(
        self, message: Message, shorten: Callable[[Message], Message]
    ) -> None:
        def add(sql: Connection) -> Message:
            [whole] = self._add(sql, [message])
            rows.archive(sql, whole["id"])
            return rows.add(sql, self.session.id, shorten(whole), self._clock.now())

        self.messages.append(await self._write(add))

    @_shielded
    async def annotate(self, recalled: str) -> None:
        last = self.messages[-1]
        await self._write(lambda sql: rows.annotate(sql, self.session.id, last["id"], recalled))
        self.messages[-1] = {**last, "recalled": recalled}

    @_shielded
    async def mark_refused(self, message_ids: Collection[int]) -> None:
        await self._write(lambda sql: rows.mark_refused(sql, message_ids))

    @_shielded
    async def begin_turn(self, item: InboxItem, said: Sequence[Message]) -> bool:
        """Count an attempt at the item, and store what was said unless an earlier attempt has.

        False if the item has been answered already.
        """

        def begin(sql: Connection) -> tuple[bool, list[Message]]:
            is_open, is_new = inbox.begin(sql, item)
            return is_open, self._add(sql, said if is_new else [])

        is_open, added = await self._write(begin)
        self.messages += added
        return is_open

    @_shielded
    async def end_turn(
        self, item: InboxItem, messages: Sequence[Message], reply: Sequence[Post]
    ) -> list[OutboxItem] | None:
        """Store the turn's last messages, and put its reply in the outbox, in one transaction.

        Return the chat's outbox if it is short, which saves the sender a read.
        """

        def end(sql: Connection) -> tuple[list[Message], list[OutboxItem] | None]:
            added = self._add(sql, messages) if inbox.close_item(sql, item, reply) else []
            return added, outbox.peek(sql, item.message.chat)

        added, unsent = await self._write(end)
        self.messages += added
        return unsent

    @_shielded
    async def take_in(self, arrivals: Sequence[tuple[InboxItem, Message]]) -> None:
        """Store messages that get no turn of their own."""
        self.messages += await self._write(
            lambda sql: self._add(sql, [m for item, m in arrivals if inbox.close_item(sql, item)])
        )

    # Replacing the view

    @_shielded
    async def commit(self, snapshot: Sequence[Message], result: Compacted) -> Compacted | Skipped:
        """Replace the snapshot's messages by the result's, in place or in a child session."""
        in_place = self._store.settings.compression.in_place
        now = self._clock.now()

        def compact(sql: Connection) -> tuple[Session | None, list[Message]]:
            view = rows.view(sql, self.session.id)
            if _ids(view[: len(snapshot)]) != _ids(snapshot):
                return None, view
            before = rows.view_rows(sql, self.session.id)
            session = replace(self.session, compactions=self.session.compactions + 1)
            if not in_place:
                session = sessions.rotate(sql, session, now)
            state = state_to_json(self.state)
            sessions.change(sql, session, compactions=session.compactions, state=state)
            drafts.drop(sql, session.conversation_id)
            view = rows.replace_view(sql, session.id, result.messages + view[len(snapshot) :], now)
            after = rows.view_rows(sql, session.id)
            compactions.record(
                sql, session.lineage_id, result, now, rows_before=before, rows_after=after
            )
            return session, view

        session, self.messages = await self._write(compact)
        if session is None:
            return Skipped("another compaction finished first")
        self.session = session
        return replace(result, messages=self.messages[:], in_place=in_place)

    @_shielded
    async def mark_boundary(self, result: Compacted) -> None:
        session = replace(self.session, compactions=self.session.compactions + 1)
        last = self.messages[-1]["id"]

        def mark(sql: Connection) -> None:
            sessions.change(sql, session, compactions=session.compactions)
            compactions.record(sql, session.lineage_id, result, self._clock.now(), boundary=last)

        await self._write(mark)
        self.session = session

    @_shielded
    async def undo(self, compaction: Compaction, messages: list[Message]) -> None:
        """Make `messages` the view, with the rows that the compaction archived active again."""
        session = replace(self.session, compactions=self.session.compactions - 1)
        now = self._clock.now()

        def restore(sql: Connection) -> list[Message]:
            compactions.mark_undone(sql, compaction, now)
            sessions.change(sql, session, compactions=session.compactions)
            drafts.drop(sql, session.conversation_id)  # One for the old view would apply again.
            return rows.replace_view(sql, session.id, messages, now, compaction.rows_before)

        self.messages = await self._write(restore)
        self.session = session

    @_shielded
    async def rewrite(self, messages: list[Message]) -> None:
        now = self._clock.now()
        self.messages = await self._write(
            lambda sql: rows.replace_view(sql, self.session.id, messages, now)
        )

    # Reading

    async def standing(self) -> Standing:
        return (await self.choices()).standing

    async def choices(self) -> ChatChoices:
        return await standing.load(self._database, self.session, self._store.settings)

    async def time_zone(self) -> ZoneInfo:
        chosen = await standing.time_zone(self._database, self.session.conversation_id)
        return ZoneInfo(chosen or self._store.settings.chat.timezone)

    async def read(self, message_id: int) -> Message | None:
        if not 0 < message_id < 2**31:
            return None
        originals = rows.originals(conversation_id=self.session.conversation_id)
        found = await self._select(originals.where(schema.messages.c.id == message_id))
        return found[0] if found else None

    async def between(self, first: int, last: int, limit: int | None = None) -> list[Message]:
        originals = rows.originals(lineage_id=self.lineage_id)
        wanted = originals.where(schema.messages.c.id.between(first, last), ~rows.IS_REFUSED)
        return await self._select(wanted.limit(limit))

    async def _select(self, query: Select[Any]) -> list[Message]:
        return await self._database.read(
            lambda sql: rows.decode_in_batches(sql, query, rows.to_message)
        )

    async def search(self, query: SearchQuery) -> SearchResult:
        conversation_id = self.session.conversation_id
        return await self._store.index.despite_damage(
            lambda: retrieval.search(self._database, conversation_id, self.lineage_id, query)
        )

    async def add_node(self, node: Node) -> Node:
        return await nodes.add(self._database, self.lineage_id, node)

    async def nodes(self, ids: Sequence[int]) -> list[Node]:
        return await nodes.load(self._database, self.lineage_id, ids)


def _ids(messages: Sequence[Message]) -> list[int]:
    return [message["id"] for message in messages]
