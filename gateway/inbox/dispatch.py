"""Works through the inbox: one turn at a time in a conversation, and many conversations at once."""

import time
from collections.abc import Collection, Sequence
from functools import partial
from itertools import takewhile
from zoneinfo import ZoneInfo

from agent.clock import Clock
from gateway.commands.table import interrupts_turn
from gateway.config.home import Config
from gateway.conversation.cache import ConversationCache
from gateway.conversation.multipart import Multipart, may_have_more_parts
from gateway.envelopes import InboxItem, Incoming, Post, command_name
from gateway.inbox.handler import Handler
from gateway.inbox.interrupts import Interrupts
from gateway.inbox.long_turns import recording_progress
from gateway.inbox.turn_lock import holding_turn_lock
from gateway.media.to_message import to_message
from gateway.runtime.lanes import Lanes
from gateway.runtime.retries import GaveUp, attempt
from gateway.store import chats, giving_up, inbox, reminders
from gateway.store.db.database import Database
from gateway.store.inbox import Backlog
from gateway.store.sessions import LeaseLost, StaleSession
from gateway.store.standing import ChatChoices

_MAX_OVERHEARD_AT_ONCE = 50  # In one write, for which other chats' writes wait.


class Dispatcher:
    """The `TurnQueue` of a single process: each conversation has a lane that drains its inbox.

    A worker calls `drain` itself, as its job.
    """

    def __init__(
        self,
        config: Config,
        database: Database,
        clock: Clock,
        platforms: Collection[str],
        conversations: ConversationCache,
        multipart: Multipart,
        interrupts: Interrupts,
        handler: Handler,
    ) -> None:
        self._config = config
        self._database = database
        self._clock = clock
        self._platforms = platforms
        self._conversations = conversations
        self._multipart = multipart
        self._interrupts = interrupts
        self._handler = handler
        self._lanes = Lanes(self._drain_lane, clock)
        self._prefetched: dict[int, Backlog] = {}
        self._started_at = time.time()  # By the clock that the inbox uses.

    async def submit(self, message: Incoming, notices: Sequence[Post]) -> bool:
        item, backlog = await inbox.accept_and_peek(
            self._database, message, notices, self._platforms, self._config.settings
        )
        if item is None:
            return False
        if interrupts_turn(message):
            self._interrupts.expect(item)
            self.interrupt(item.conversation_id, before=item.id)
        # A lane that is running may have taken the item already. A turn would notice that, but a
        # command would run twice.
        is_current = not self._lanes.is_busy(item.conversation_id)
        self._wake(item.conversation_id)
        if backlog and is_current and not command_name(message.text):
            self._prefetched[item.conversation_id] = backlog
        return True

    async def submit_all(self, messages: Sequence[Incoming]) -> list[InboxItem]:
        items = await inbox.accept_all(self._database, messages)
        for item in items:
            self._wake(item.conversation_id)
        return items

    async def fire_reminders(self, now: float) -> None:
        for item in await reminders.fire(self._database, self._platforms, now):
            self._wake(item.conversation_id)

    async def resume(self) -> None:
        for conversation_id in await inbox.waiting_conversations(self._database, self._platforms):
            self._wake(conversation_id)

    def _wake(self, conversation_id: int) -> None:
        self._prefetched.pop(conversation_id, None)
        self._lanes.wake(conversation_id)

    def interrupt(self, conversation_id: int, before: int) -> None:
        self._interrupts.cancel_running(conversation_id, before)

    async def idle(self) -> None:
        await self._lanes.idle()

    async def cancel(self) -> None:
        await self._lanes.cancel()
        for conversation in self._conversations:
            conversation.release()

    async def _drain_lane(self, conversation_id: int) -> None:
        if heir := await self.drain(conversation_id):
            self._wake(heir)

    async def drain(self, conversation_id: int) -> int | None:
        """Answer all that waits. Whoever calls this sees to it that nobody else does meanwhile.

        If a link has moved its messages to another conversation, return that, to be drained next.
        """
        while (backlog := await self._backlog(conversation_id)).items:
            try:
                if backlog.shared:
                    lock = self._config.home.turn_lock(conversation_id)
                    async with holding_turn_lock(lock, self._database, backlog.items):
                        await self._take_next(await self._backlog(conversation_id))
                    continue
                taken = await self._take_next(backlog)
            except LeaseLost:
                self._conversations.evict(conversation_id)
                raise
            except StaleSession:
                self._conversations.evict(conversation_id)
                continue
            if command_name(backlog.items[0].message.text):
                continue  # It may have a second step, here or in another conversation.
            # A newer message brings a `drain` of its own. But an interrupt that has stopped
            # something is answered in this one, since no other worker knows that it has.
            is_empty = taken == len(backlog.items) and backlog.is_complete
            if is_empty and not self._interrupts.has_stopped_work(conversation_id):
                return None
        return await chats.heir_of(self._database, conversation_id)

    async def _backlog(self, conversation_id: int) -> Backlog:
        if prefetched := self._prefetched.pop(conversation_id, None):
            return prefetched
        while True:
            backlog = await inbox.waiting(self._database, conversation_id, self._platforms)
            if not backlog.unreadable:
                return backlog
            await giving_up.on_unreadable_messages(self._database, backlog.unreadable)

    async def _take_next(self, backlog: Backlog) -> int:
        """Deal with what comes first, and say how many items that was."""
        if not backlog.items:
            return 0
        for each in backlog.items:
            if interrupts_turn(each.message):
                self._interrupts.expect(each)
        first, *rest = backlog.items
        self._conversations.evict_if_stale(first.conversation_id, backlog.writer)
        item = await self._gather(first)
        if item.message.addressed:
            max_wait = self._config.settings.health.max_wait_seconds
            async with recording_progress(self._database, item.conversation_id, max_wait):
                await self._handler.handle(item, backlog.choices)
            taken = 1
        else:
            was_merged = item is not first  # Then some of the rest are closed.
            chatter = [] if was_merged else takewhile(_is_chatter, rest[:_MAX_OVERHEARD_AT_ONCE])
            taken = await self._overhear([item, *chatter], backlog)
        self._conversations.rest(item.conversation_id)
        return taken

    async def _gather(self, first: InboxItem) -> InboxItem:
        """The item with all its parts, or else alone. The others then have turns of their own."""
        what = f"Joining the parts of a message in {first.message.chat}"
        forms = [partial(self._multipart.gather, first)]
        try:
            return await attempt(what, forms, self._clock, reraise=(StaleSession,))
        except GaveUp:
            return first

    async def _overhear(self, items: list[InboxItem], backlog: Backlog) -> int:
        """Store talk that is not meant for us, or else its first item. Say how much that was.

        Counting an attempt costs a write. So it is done only for talk that is older than this
        process, and may be what ended the last one.
        """
        crashes = items[0].attempts
        if crashes:
            items = items[:1]
        if backlog.since < self._started_at:
            await inbox.count_attempts(self._database, items)
        batches = [items, items[:1]] if items[1:] else [items]
        forms = [partial(self._store_overheard, batch, backlog.choices) for batch in batches]
        what = f"Storing the talk in {items[0].message.chat}"
        try:
            return await attempt(what, forms, self._clock, crashes=crashes, reraise=(StaleSession,))
        except GaveUp as cause:
            await self._handler.give_up(items[0], cause)
            return 1

    async def _store_overheard(self, items: list[InboxItem], choices: ChatChoices | None) -> int:
        """That calls no model, and loads no view."""
        transcript = await self._conversations.get_for_appending(items[0].conversation_id)
        zone = ZoneInfo(choices.timezone) if choices else await transcript.time_zone()
        await transcript.take_in([(item, to_message(item.message, zone)) for item in items])
        return len(items)


def _is_chatter(item: InboxItem) -> bool:
    return not (item.message.addressed or may_have_more_parts(item.message))
