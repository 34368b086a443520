"""A conversation's transcript in the database, with its current view in memory."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from sqlalchemy import Connection

from agent.clock import Clock
from agent.events import Compacted, Skipped
from agent.messages import Message, Standing
from agent.providers.pricing import Spend
from agent.session.cache_ttl import CacheTtl
from agent.session.loop_guard import LoopGuard
from agent.session.transcript import Node, SearchQuery, SearchResult, SessionState
from gateway.config.schema import Settings
from gateway.envelopes import InboxItem, Post
from gateway.store import compactions, inbox, nodes, rows, sessions, usage
from gateway.store.compactions import Compaction
from gateway.store.db.database import Database
from gateway.store.db.schema import messages as messages_table
from gateway.store.search import index, retrieval
from gateway.store.search.repair import IndexRepair
from gateway.store.sessions import Session
from gateway.store.spending_caps import PendingCharges, SpendingCaps
from gateway.store.standing import ChatChoices
from gateway.store.standing import load as load_choices

P = ParamSpec("P")
T = TypeVar("T")


def _whole(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Finish even if the turn is cancelled, so that memory and database never disagree."""

    @wraps(method)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        task = asyncio.create_task(method(*args, **kwargs))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            await task
            raise

    return run


class Storage:
    def __init__(self, database: Database, clock: Clock, settings: Settings) -> None:
        self.database = database
        self.clock = clock
        self.in_place = settings.compression.in_place
        self.settings = settings
        self.index = IndexRepair(database, clock)
        self.budget = SpendingCaps(settings, database, clock)


@dataclass
class StoredTranscript:
    storage: Storage
    session: Session
    messages: list[Message]
    state: SessionState = field(default_factory=SessionState)
    model: str | None = None  # What /model had chosen when it was opened.

    def __post_init__(self) -> None:
        self.tab = PendingCharges(self.storage.budget)

    @classmethod
    async def open(
        cls,
        storage: Storage,
        conversation_id: int,
        system: Message,
        view: bool = True,
        claim: bool = True,
    ) -> "StoredTranscript":
        """The conversation's current session, or its first. Appending needs no view."""

        def load(sql: Connection) -> StoredTranscript:
            session, state, model = sessions.current(sql, conversation_id)
            if session:
                messages = rows.view(sql, session.id) if view else []
                session = sessions.claim(sql, session) if claim else session
                return cls(storage, session, messages, state, model)
            session = sessions.start(sql, conversation_id, storage.clock.now())
            first = rows.add(sql, session.id, system, storage.clock.now())
            return cls(storage, session, [first], model=model)

        return await storage.database.write(load)

    async def start_afresh(self, system: Message) -> "StoredTranscript":
        """End this session. Its messages stay searchable from the new one."""

        def switch(sql: Connection) -> StoredTranscript:
            sessions.end(sql, self.session, "new", now := self.storage.clock.now())
            session = sessions.start(sql, self.session.conversation_id, now)
            state = SessionState(
                rhythm=CacheTtl(self.state.rhythm.ttl, self.state.rhythm.advantage)
            )
            return StoredTranscript(
                self.storage, session, [rows.add(sql, session.id, system, now)], state
            )

        return await self._write(switch)

    async def resume(self, earlier: Session) -> "StoredTranscript":
        """End this session, and take up an earlier one where it stood."""

        def switch(sql: Connection) -> None:
            sessions.end(sql, self.session, "resume", self.storage.clock.now())
            sessions.make_current(sql, earlier)

        await self._write(switch)
        return await self.open(self.storage, earlier.conversation_id, self.messages[0])

    @property
    def lineage_id(self) -> str:
        return self.session.lineage_id

    async def set_title(self, title: str) -> None:
        await self._write(
            lambda sql: sessions.change(sql, self.session, title=title, title_number=1)
        )
        self.session = replace(self.session, title=title, title_number=1)

    def record(self, spend: Spend) -> None:
        self.tab.record(spend)

    async def permit_call(self) -> None:
        await self.tab.permit_call()

    async def _write(self, change: Callable[[Connection], T]) -> T:
        """One transaction, which also saves the state and the model calls since the last."""
        calls = self.tab.take()

        def save(sql: Connection) -> T:
            sessions.save_state(sql, self.session, self.state)
            usage.add(sql, self.session, calls)
            return change(sql)

        return await self.storage.index.despite_damage(lambda: self.storage.database.write(save))

    @_whole
    async def save_state(self) -> None:
        await self._write(lambda sql: None)

    @_whole
    async def append(self, *messages: Message) -> None:
        self.messages += await self._write(lambda sql: self._add(sql, messages))

    @_whole
    async def append_shortened(
        self, message: Message, shorten: Callable[[Message], Message]
    ) -> None:
        def add(sql: Connection) -> Message:
            [whole] = self._add(sql, [message])
            rows.archive(sql, whole["id"])
            return rows.add(sql, self.session.id, shorten(whole), self.storage.clock.now())

        self.messages.append(await self._write(add))

    @_whole
    async def begin_turn(self, item: InboxItem, said: Sequence[Message]) -> int | None:
        """Store what the user said, unless it is there. Return which attempt this is."""

        def begin(sql: Connection) -> tuple[int | None, list[Message]]:
            attempt, is_new = inbox.begin(sql, item)
            return attempt, self._add(sql, said if is_new else [])

        attempt, added = await self._write(begin)
        self.messages += added
        return attempt

    @_whole
    async def end_turn(
        self, item: InboxItem, messages: Sequence[Message], reply: Sequence[Post]
    ) -> None:
        """Store the turn's last messages together with the delivery of its reply."""
        self.state.progress = LoopGuard()
        self.messages += await self._write(
            lambda sql: self._add(sql, messages if inbox.close_item(sql, item, reply) else [])
        )

    @_whole
    async def take_in(self, arrivals: Sequence[tuple[InboxItem, Message]]) -> None:
        """Store messages that get no turn of their own."""
        self.messages += await self._write(
            lambda sql: self._add(sql, [m for item, m in arrivals if inbox.close_item(sql, item)])
        )

    def _add(self, sql: Connection, messages: Sequence[Message]) -> list[Message]:
        stored = [rows.add(sql, self.session.id, m, self.storage.clock.now()) for m in messages]
        for message in stored:
            index.add(sql, self.session.conversation_id, message)
        return stored

    @_whole
    async def annotate(self, recalled: str) -> None:
        last = self.messages[-1]
        await self._write(lambda sql: rows.annotate(sql, self.session.id, last["id"], recalled))
        self.messages[-1] = {**last, "recalled": recalled}

    @_whole
    async def commit(self, snapshot: Sequence[Message], result: Compacted) -> Compacted | Skipped:
        old, now = self.session, self.storage.clock.now()

        def compact(sql: Connection) -> tuple[Session, list[Message], bool]:
            view, before = rows.view(sql, old.id), rows.view_rows(sql, old.id)
            if _ids(view[: len(snapshot)]) != _ids(snapshot):
                return old, view, False
            session = replace(old, compactions=old.compactions + 1)
            if not self.storage.in_place:
                session = sessions.rotate(sql, session, now)
            sessions.change(
                sql, session, compactions=session.compactions, state=sessions.as_json(self.state)
            )
            view = rows.replace_view(sql, session.id, result.messages + view[len(snapshot) :], now)
            after = rows.view_rows(sql, session.id)
            compactions.record(
                sql, session.lineage_id, result, now, rows_before=before, rows_after=after
            )
            return session, view, True

        self.session, self.messages, landed = await self._write(compact)
        if not landed:
            self.state.meter.set(0, [])
            return Skipped("another compaction finished first")
        return replace(result, messages=self.messages[:], in_place=self.storage.in_place)

    @_whole
    async def mark_boundary(self, result: Compacted) -> None:
        session = replace(self.session, compactions=self.session.compactions + 1)
        now, last = self.storage.clock.now(), self.messages[-1]["id"]

        def mark(sql: Connection) -> None:
            sessions.change(sql, session, compactions=session.compactions)
            compactions.record(sql, session.lineage_id, result, now, boundary=last)

        await self._write(mark)
        self.session = session

    @_whole
    async def undo(self, compaction: Compaction, messages: list[Message]) -> None:
        """Make `messages` the view, with the rows that the compaction archived alive again."""
        session = replace(self.session, compactions=self.session.compactions - 1)

        def restore(sql: Connection) -> list[Message]:
            compactions.mark_undone(sql, compaction, now := self.storage.clock.now())
            sessions.change(sql, session, compactions=session.compactions)
            return rows.replace_view(sql, session.id, messages, now, compaction.rows_before)

        self.session, self.messages = session, await self._write(restore)

    @_whole
    async def rewrite(self, messages: list[Message]) -> None:
        now = self.storage.clock.now()
        self.messages = await self._write(
            lambda sql: rows.replace_view(sql, self.session.id, messages, now)
        )

    async def standing(self) -> Standing:
        return (await self.choices()).standing

    async def choices(self) -> ChatChoices:
        found = await load_choices(self.storage.database, self.session)
        usual = self.storage.settings
        return replace(
            found,
            standing={**found.standing, "persona": found.standing["persona"] or usual.chat.persona},
            timezone=found.timezone or usual.chat.timezone,
            terminal=found.terminal or ("on" if usual.terminal.enabled else "off"),
        )

    async def read(self, message_id: int) -> Message | None:
        if not 0 < message_id < 2**31:
            return None
        query = rows.originals(conversation_id=self.session.conversation_id)
        return next(iter(await self._select(query.where(messages_table.c.id == message_id))), None)

    async def between(self, first: int, last: int, most: int | None = None) -> list[Message]:
        query = rows.originals(lineage_id=self.lineage_id)
        return await self._select(query.where(messages_table.c.id.between(first, last)).limit(most))

    async def add_node(self, node: Node) -> Node:
        return await nodes.add(self.storage.database, self.lineage_id, node)

    async def nodes(self, ids: Sequence[int]) -> list[Node]:
        return await nodes.load(self.storage.database, self.lineage_id, ids)

    async def _select(self, query: Any) -> list[Message]:
        return await self.storage.database.read(
            lambda sql: list(map(rows.to_message, sql.execute(query)))
        )

    async def search(self, query: SearchQuery) -> SearchResult:
        scope = self.session.conversation_id, self.lineage_id
        return await self.storage.index.despite_damage(
            lambda: retrieval.search(self.storage.database, *scope, query)
        )


def _ids(messages: Sequence[Message]) -> list[int]:
    return [message["id"] for message in messages]
