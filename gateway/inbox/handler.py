"""What becomes of one message that is addressed to us, and what is said if that fails."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from agent.clock import Clock
from agent.errors import ThreadkeepError
from agent.providers.errors import OUTAGES, ProviderError
from gateway.access.gate import Gate
from gateway.commands.runner import CommandRunner
from gateway.commands.table import is_interruptible
from gateway.conversation.cache import ConversationCache
from gateway.conversation.conversation import Conversation
from gateway.conversation.refused_turns import HistoryRefused, TurnRefused
from gateway.conversation.turn import Turn
from gateway.delivery.sender import Delivery
from gateway.envelopes import InboxItem, Post, command_name
from gateway.inbox.interrupts import Interrupts
from gateway.runtime import metrics
from gateway.runtime.retries import GaveUp, Outage, attempt
from gateway.runtime.slots import holding_slot
from gateway.runtime.streaks import STREAKS
from gateway.store import giving_up, inbox, resending
from gateway.store.db.database import Database, is_corruption
from gateway.store.sessions import StaleSession
from gateway.store.standing import ChatChoices

log = logging.getLogger(__name__)

_SUSPECT_ATTEMPTS = 4
_KEPT = "\nYour message is kept, and /retry asks again."
_REFUSED = "the model fails on it, though it answers other requests"


class Handler:
    """Takes an inbox item to its end: as a reminder, as a command, or as a turn of the agent."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        gate: Gate,
        delivery: Delivery,
        conversations: ConversationCache,
        commands: CommandRunner,
        interrupts: Interrupts,
        new_turn: Callable[[InboxItem, Conversation], Turn],
    ) -> None:
        self._database = database
        self._clock = clock
        self._gate = gate
        self._delivery = delivery
        self._conversations = conversations
        self._commands = commands
        self._interrupts = interrupts
        self._new_turn = new_turn
        # Of the turns that several crashes have cut short, one may be the cause. They run singly.
        self._suspects = asyncio.Semaphore(1)

    async def handle(self, item: InboxItem, choices: ChatChoices | None) -> None:
        """Answer it, or else answer it without its attachments, or else set it aside.

        `choices` come with a message that has only just been stored.
        """
        start = time.monotonic()
        outcome = "failed"
        try:
            is_suspect = item.attempts >= _SUSPECT_ATTEMPTS
            async with holding_slot(self._suspects) if is_suspect else nullcontext():
                outcome = await self._attempt(item, choices)
        except GaveUp as cause:
            await self.give_up(item, cause)
        finally:
            if outcome == "done":
                STREAKS.note_done("inbox")
            metrics.TURNS.labels(outcome).inc()
            metrics.TURN_SECONDS.labels(outcome).inc(time.monotonic() - start)

    async def _attempt(self, item: InboxItem, choices: ChatChoices | None) -> str:
        async def form(reads_attachments: bool) -> str:
            nonlocal choices
            fresh, choices = choices, None  # They vouch for the item only until it has been tried.
            current = item if fresh else await inbox.count_attempt(self._database, item)
            return await self._try(current, fresh, reads_attachments) if current else "done"

        forms = [partial(form, reads_attachments=True)]
        if item.message.attachments and not item.stored:
            forms.append(partial(form, reads_attachments=False))
        what = f"A turn in {item.message.chat}"
        return await attempt(
            what, forms, self._clock, crashes=item.attempts, reraise=(StaleSession,)
        )

    async def _try(
        self, item: InboxItem, choices: ChatChoices | None, reads_attachments: bool
    ) -> str:
        """One attempt, and its outcome. A failure that has words for the user ends the item."""
        try:
            try:
                turn = replace(await self._turn(item), reads_attachments=reads_attachments)
                await self._route(turn, choices)
            except ThreadkeepError as error:
                log.warning("A turn in %s failed: %s", item.message.chat, error)
                await self._fail(item, error)
                return "failed"
        except Exception as error:
            self._conversations.evict(item.conversation_id)  # It may be in any state.
            if is_corruption(error):
                raise Outage("the database may be damaged") from error
            raise
        return "done"

    async def _fail(self, item: InboxItem, error: ThreadkeepError) -> None:
        """End an item with its error. Unless it is the cause, it stays in the conversation."""
        if isinstance(error, TurnRefused):
            await self.give_up(item, GaveUp(_REFUSED, item.attempts + 1), str(error))
        elif item.message.scheduled or item.message.stored_as:  # Nobody is there to ask again.
            cause = GaveUp("it could not be answered", item.attempts + 1)
            await self.give_up(item, cause, str(error), is_the_cause=False)
        else:
            is_outage = isinstance(error, ProviderError) and error.kind in OUTAGES
            may_pass = is_outage or isinstance(error, HistoryRefused)
            is_kept = may_pass and command_name(item.message.text) in (None, "retry")
            await self._abandon(item, "it failed", Post(f"⚠️ {error}{_KEPT if is_kept else ''}"))

    async def give_up(
        self, item: InboxItem, cause: GaveUp, detail: str = "", is_the_cause: bool = True
    ) -> None:
        """Set an item aside. That needs nothing of its conversation, which may be what fails."""
        stored_as = await resending.find_stored(self._database, item)
        await giving_up.on_message(self._database, item, cause, stored_as or 0, detail)
        self._delivery.wake(item.message.chat)
        self._interrupts.finish(item)
        if not item.message.addressed:
            return
        if is_the_cause and stored_as is not None:
            await self._tidy_up(item, Turn.withdraw)
        await self._tidy_up(item, lambda turn: turn.leave_history_valid("it failed"))

    async def _tidy_up(self, item: InboxItem, step: Callable[[Turn], Awaitable[None]]) -> None:
        try:
            await step(await self._turn(item))
        except Exception:
            log.exception("The history of %s is left for its next turn.", item.message.chat)
            self._conversations.evict(item.conversation_id)

    async def _route(self, turn: Turn, choices: ChatChoices | None) -> None:
        item = turn.item
        message = item.message
        is_command = command_name(message.text) is not None
        if message.scheduled and not await self._gate.admits(message):
            await inbox.finish(self._database, item)
        elif message.scheduled == "reminder":
            await turn.remind()
        elif is_command and not is_interruptible(message):
            await self._run_command(turn)
        else:
            work = partial(self._run_command, turn) if is_command else partial(turn.answer, choices)
            if not await self._interrupts.run(item, work):
                await self._abandon(item, "the user stopped it")

    async def _run_command(self, turn: Turn) -> None:
        item = turn.item
        stopped = self._interrupts.has_stopped_work(item.conversation_id)
        await self._commands.run(turn, stopped)
        self._interrupts.finish(item)

    async def _abandon(self, item: InboxItem, reason: str, *reply: Post) -> None:
        turn = await self._turn(item)
        await turn.abandon(reason, reply)

    async def _turn(self, item: InboxItem) -> Turn:
        conversation = await self._conversations.get(item.conversation_id)
        conversation.serve(item.message)
        return self._new_turn(item, conversation)
