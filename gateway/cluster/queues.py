"""Turns and drafts as jobs, for whichever worker is free."""

from collections.abc import Collection, Sequence

from agent.clock import Clock
from agent.context.drafts import Draft, WriteDraft
from gateway.commands.table import interrupts_turn
from gateway.envelopes import InboxItem, Incoming, Post
from gateway.store import drafts, inbox, jobs
from gateway.store.db.database import Database
from gateway.store.transcript import StoredTranscript


class TurnJobs:
    """The gateway's `TurnQueue` when workers run the turns. A message is stored with its job."""

    def __init__(self, database: Database, platforms: Collection[str]) -> None:
        self._database = database
        self._platforms = platforms

    async def submit(self, message: Incoming, notices: Sequence[Post]) -> bool:
        return await jobs.accept(self._database, message, notices, interrupts_turn(message))

    async def submit_all(self, messages: Sequence[Incoming]) -> list[InboxItem]:
        return await jobs.accept_all(self._database, messages)

    async def fire_reminders(self, now: float) -> None:
        await jobs.fire_reminders(self._database, self._platforms, now)

    async def resume(self) -> None:
        """Give a job to messages whose job was lost, or that have moved to another conversation."""
        waiting = await inbox.waiting_conversations(self._database, self._platforms)
        await jobs.ensure(self._database, jobs.TURN, waiting)

    async def idle(self) -> None:
        """No turn runs in this process."""


class StoredDrafts:
    """`Drafts` for workers: a job writes the draft, and it waits in the database.

    The next turn may run on another worker, so none is written or kept in this one's memory.
    """

    is_writing = False
    is_in_memory = False

    def __init__(self, transcript: StoredTranscript, database: Database, clock: Clock) -> None:
        self._transcript = transcript
        self._database = database
        self._clock = clock

    async def order(self, write: WriteDraft) -> None:
        conversation_id = self._transcript.session.conversation_id
        await jobs.ensure(self._database, jobs.COMPACTION, [conversation_id])

    async def wait(self) -> None:
        """No turn waits for another worker's job."""

    async def save(self, draft: Draft) -> None:
        charges = self._transcript.charges.take()
        session = self._transcript.session
        await drafts.save(self._database, session, draft, self._clock.now(), charges)

    async def load(self) -> Draft | None:
        return await drafts.load(self._database, self._transcript.session.conversation_id)

    def discard(self) -> None:
        """Nothing is in memory. The store drops a draft with each compaction and each undo."""
