"""A conversation's transcript in the database, with its current view in memory."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, wraps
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
from gateway.store import (
    compactions,
    drafts,
    inbox,
    nodes,
    outbox,
    resending,
    rows,
    sessions,
    standing,
    undoing,
    usage,
    views,
)
from gateway.store.db import schema
from gateway.store.db.database import Database
from gateway.store.effects import Change, write_all
from gateway.store.search import index, remainders, retrieval
from gateway.store.search.repair import IndexRepair
from gateway.store.session_state import state_to_json
from gateway.store.sessions import NO_CHOICE, ModelChoice, Session
from gateway.store.spending_caps import PendingCharges, SpendingCaps
from gateway.store.standing import ChatChoices
from gateway.store.undoing import Undoing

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
                messages = []
                session = sessions.claim(sql, session) if claim else session
            return StoredTranscript(self, session, messages, state, choice)

        transcript = await self.database.write(load)
        if view and not transcript.messages:  # It may be long, so it is not read by the writer.
            transcript.messages = await views.load(self.database, transcript.session.id)
        return transcript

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
        self._riders: list[Callable[[Compacted], Change[Any]]] = []
        self._long_messages = 0  # How many it has stored whose rest is indexed later.
        self._searchable: int | None = None  # That count when no rest was last left.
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

    @contextmanager
    def with_compaction(self, rider: Callable[[Compacted], Change[Any]]) -> Iterator[None]:
        """Have a compaction that lands during the block commit one more change, made from it."""
        self._riders.append(rider)
        try:
            yield
        finally:
            self._riders.remove(rider)

    async def _write(self, change: Callable[[Connection], T]) -> T:
        charges = self.charges.take()
        posts, self._posts = self._posts, []

        def transaction(sql: Connection) -> T:
            sessions.save_state(sql, self.session, self.state)
            usage.add(sql, self.session, charges)
            for chat, post in posts:
                outbox.add(sql, chat, [post])
            return change(sql)

        long_messages = self._long_messages
        result = await self._store.index.despite_damage(lambda: self._database.write(transaction))
        if self._long_messages > long_messages:
            self._store.index.resume()
        return result

    @_shielded
    async def save_state(self) -> None:
        await self._write(lambda sql: None)

    @_shielded
    async def apply(self, *changes: Change[Any]) -> None:
        """Commit changes in one transaction, and bring memory up to date."""
        results = await self._write(lambda sql: write_all(sql, changes))
        for change, result in zip(changes, results, strict=True):
            change.adopt(result)

    # Sessions

    def start_afresh(self, system: Message) -> Change["StoredTranscript"]:
        """The change that ends this session and opens a new one, from which it stays searchable."""

        def switch(sql: Connection) -> StoredTranscript:
            now = self._clock.now()
            sessions.end(sql, self.session, "new", now)
            session = sessions.start(sql, self.session.conversation_id, now)
            messages = [rows.add(sql, session.id, system, now)]
            return StoredTranscript(self._store, session, messages, self.state.for_next_session())

        return Change(switch)

    async def resume(self, earlier: Session) -> Change["StoredTranscript"]:
        """The change that ends this session, and opens an earlier one where it stood."""
        messages = await views.load(self._database, earlier.id)

        def switch(sql: Connection) -> StoredTranscript:
            sessions.end(sql, self.session, "resume", self._clock.now())
            sessions.make_current(sql, earlier)
            _, state, choice = sessions.current(sql, earlier.conversation_id)
            session = sessions.claim(sql, earlier)
            return StoredTranscript(self._store, session, messages, state, choice)

        return Change(switch)

    async def set_title(self, title: str) -> None:
        await self._write(
            lambda sql: sessions.change(sql, self.session, title=title, title_number=1)
        )
        self.session = replace(self.session, title=title, title_number=1)

    # Appending

    def _add(self, sql: Connection, messages: Sequence[Message]) -> list[Message]:
        stored = [rows.add(sql, self.session.id, m, self._clock.now()) for m in messages]
        for message in stored:
            if index.add(sql, self.session.conversation_id, message):
                self._long_messages += 1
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
        await self._write(lambda sql: rows.hide(sql, message_ids, "refused"))

    @_shielded
    async def begin_turn(self, item: InboxItem, said: Sequence[Message]) -> bool:
        """Count an attempt at the item, and store what was said unless an earlier attempt has.

        False if the item has been answered already.
        """

        def begin(sql: Connection) -> tuple[bool, list[Message]]:
            is_open, is_new = inbox.begin(sql, item)
            added = self._add(sql, said if is_new else [])
            if added and item.message.stored_as:
                resending.make_copy(sql, item.message.stored_as, added[-1]["id"])
            return is_open, added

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

        def plan_view(sql: Connection) -> views.Plan | None:
            old = views.read(sql, self.session.id)
            view = [slot.message for slot in old]
            if _ids(view[: len(snapshot)]) != _ids(snapshot):
                return None
            new = result.messages + view[len(snapshot) :]
            return views.plan(self.session.id, old, new, reusable=old if in_place else [])

        if not (plan := await self._database.read_in_thread(plan_view)):
            await self.save_state()
            self.messages = await views.load(self._database, self.session.id)
            return Skipped("another compaction finished first")
        staged = await self._stage(plan)
        now = self._clock.now()

        def compact(sql: Connection) -> tuple[Session, list[Message]]:
            session = replace(self.session, compactions=self.session.compactions + 1)
            if not in_place:
                session = sessions.rotate(sql, session, now)
            state = state_to_json(self.state)
            sessions.change(sql, session, compactions=session.compactions, state=state)
            drafts.drop(sql, session.conversation_id)
            view = views.switch(sql, staged, session.id, now)
            before, after = view.old_rows, view.new_rows
            compactions.record(
                sql, session.lineage_id, result, now, rows_before=before, rows_after=after
            )
            return session, view.messages

        await self.apply(Change(compact, self._adopt), *(rider(result) for rider in self._riders))
        return replace(result, messages=self.messages[:], in_place=in_place)

    @_shielded
    async def mark_boundary(self, result: Compacted) -> None:
        session = replace(self.session, compactions=self.session.compactions + 1)
        last = self.messages[-1]["id"]

        def mark(sql: Connection) -> None:
            sessions.change(sql, session, compactions=session.compactions)
            compactions.record(sql, session.lineage_id, result, self._clock.now(), boundary=last)

        await self.apply(Change(mark), *(rider(result) for rider in self._riders))
        self.session = session

    async def undo(self, what: Undoing) -> Change[Any]:
        """The change that takes that back. Rows that its compactions archived are active again."""
        revivable = [row_id for each in what.compactions for row_id in each.rows_before]
        staged = await self._prepare_view(what.view, revivable)
        count = self.session.compactions - len(what.compactions)
        session = replace(self.session, compactions=count)
        now = self._clock.now()

        def restore(sql: Connection) -> tuple[Session, list[Message]]:
            undoing.record(sql, session.lineage_id, what, now)
            sessions.change(sql, session, compactions=session.compactions)
            drafts.drop(sql, session.conversation_id)  # One for the old view would apply again.
            return session, views.switch(sql, staged, session.id, now).messages

        return Change(restore, self._adopt)

    @_shielded
    async def rewrite(self, messages: list[Message]) -> None:
        staged = await self._prepare_view(messages)
        now = self._clock.now()
        view = await self._write(lambda sql: views.switch(sql, staged, self.session.id, now))
        self.messages = view.messages

    async def _prepare_view(self, new: list[Message], revivable: Sequence[int] = ()) -> views.Plan:
        session_id = self.session.id

        def plan_view(sql: Connection) -> views.Plan:
            old = views.read(sql, session_id)
            reusable = old + views.archived(sql, session_id, revivable)
            return views.plan(session_id, old, new, reusable)

        return await self._stage(await self._database.read_in_thread(plan_view))

    async def _stage(self, plan: views.Plan) -> views.Plan:
        """Insert all but the last batch of a plan's rows, each batch in a write of its own."""
        while len(plan.unstaged) > rows.BATCH_SIZE:
            stage = partial(views.stage, plan=plan, now=self._clock.now())
            plan = await self._database.write(partial(self._if_ours, stage))
        return plan

    def _if_ours(self, change: Callable[[Connection], T], sql: Connection) -> T:
        """Make a change without saving the state, which may describe the view that is to come."""
        sessions.require_writer(sql, self.session)
        return change(sql)

    def _adopt(self, written: tuple[Session, list[Message]]) -> None:
        self.session, self.messages = written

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
        wanted = originals.where(schema.messages.c.id == message_id, ~rows.IS_UNDONE)
        found = await self._select(wanted)
        return found[0] if found else None

    async def between(self, first: int, last: int, limit: int | None = None) -> list[Message]:
        originals = rows.originals(lineage_id=self.lineage_id)
        wanted = originals.where(schema.messages.c.id.between(first, last), ~rows.IS_HIDDEN)
        return await self._select(wanted.limit(limit))

    async def _select(self, query: Select[Any]) -> list[Message]:
        return await self._database.read(
            lambda sql: rows.decode_in_batches(sql, query, rows.to_message)
        )

    async def search(self, query: SearchQuery) -> SearchResult:
        conversation_id = self.session.conversation_id
        if self._searchable != (long_messages := self._long_messages):
            finish = partial(remainders.finish_for, self._database, conversation_id)
            await self._store.index.despite_damage(finish)
            self._searchable = long_messages
        return await self._store.index.despite_damage(
            lambda: retrieval.search(self._database, conversation_id, self.lineage_id, query)
        )

    async def add_node(self, node: Node) -> Node:
        return await nodes.add(self._database, self.lineage_id, node)

    async def nodes(self, ids: Sequence[int]) -> list[Node]:
        return await nodes.load(self._database, self.lineage_id, ids)


def _ids(messages: Sequence[Message]) -> list[int]:
    return [message["id"] for message in messages]
