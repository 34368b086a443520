"""Works through the inbox: one turn at a time in a conversation, and many conversations at once."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import nullcontext
from itertools import takewhile
from typing import Any

from filelock import AsyncFileLock

from agent.errors import ThreadkeepError
from gateway.commands import table as commands
from gateway.conversation.conversation import SYSTEM, ConversationCache, Services
from gateway.conversation.multipart import gather_parts, may_have_more_parts
from gateway.conversation.turn import Turn
from gateway.envelopes import InboxItem, Post, command_name
from gateway.media.to_message import to_message
from gateway.runtime import metrics
from gateway.runtime.lanes import Lanes
from gateway.store import inbox
from gateway.store.inbox import Backlog
from gateway.store.sessions import LeaseLost, StaleSession
from gateway.store.transcript import StoredTranscript

log = logging.getLogger(__name__)

_SUSPECT_ATTEMPTS = 4
_UNEXPECTED = "Something went wrong on my side, and the log has the details. Your message is kept."


class Dispatcher:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.conversations = ConversationCache(services)
        self._database = services.storage.database
        self._delivery = services.delivery
        self._lanes = Lanes(self.drain, services.storage.clock)
        self._suspects = asyncio.Lock()
        self._running: dict[int, tuple[int, asyncio.Task[None]]] = {}  # With its message's id.
        self._stop_before: dict[int, int] = {}  # By conversation: a /stop not yet reached.
        self._stopped: set[int] = set()  # Conversations in which that /stop has had an effect.

    async def resume(self) -> None:
        """Take up whatever has been left unsent or unanswered."""
        self.services.storage.index.resume()
        await self._delivery.resume()
        for waiting in await inbox.waiting_conversations(self._database, self._delivery.platforms):
            self._lanes.wake(waiting)

    def arrived(self, item: InboxItem) -> None:
        if self._note_stop(item):
            self.stop(item.conversation_id, item.id)
        self._lanes.wake(item.conversation_id)

    def stop(self, conversation_id: int, before: int) -> None:
        """End the running turn, if it is for a message from before that /stop."""
        item_id, task = self._running.get(conversation_id, (before, None))
        if task and item_id < before:
            task.cancel()

    async def idle(self) -> None:
        await self._lanes.idle()
        await self._delivery.lanes.idle()

    async def settle(self) -> None:
        """Once nothing more arrives: also finish the work that runs beside the turns."""
        await self.idle()
        for conversation in self.conversations:
            await conversation.settle()
        await self.services.memory.lanes.idle()
        await self.services.storage.index.lanes.idle()

    async def cancel(self) -> None:
        self._database.patient = False
        await self._lanes.cancel()
        for conversation in self.conversations:
            conversation.release()
        await self._delivery.cancel()
        await self.services.memory.lanes.cancel()
        await self.services.storage.index.lanes.cancel()

    def _note_stop(self, item: InboxItem) -> bool:
        if is_stop := command_name(item.message.text) == "stop":
            latest = self._stop_before.get(item.conversation_id, 0)
            self._stop_before[item.conversation_id] = max(latest, item.id)
        return is_stop

    async def drain(self, conversation_id: int) -> None:
        """Answer all that waits. Whoever calls this sees to it that nobody else does meanwhile."""

        async def read() -> Backlog:
            return await inbox.waiting(self._database, conversation_id, self._delivery.platforms)

        while (backlog := await read()).items:
            try:
                if backlog.shared:
                    async with AsyncFileLock(self.services.config.home.turn_lock(conversation_id)):
                        await self._take_next(await read())
                    continue
                is_all = await self._take_next(backlog) == len(backlog.items) and backlog.is_whole
                if is_all and conversation_id not in self._stopped:  # Only we know of that.
                    return
            except StaleSession as overtaken:
                self.conversations.forget(conversation_id)
                if isinstance(overtaken, LeaseLost):
                    raise

    async def _take_next(self, backlog: Backlog) -> int:
        """Deal with what comes first, and say how many messages that was."""
        if not backlog.items:
            return 0
        for each in backlog.items:
            self._note_stop(each)
        self.conversations.check(backlog.items[0].conversation_id, backlog.writer)
        item = await gather_parts(backlog.items[0], self._database, self.services.storage.clock)
        if item.message.addressed:
            await self._handle(item)
            self._delivery.lanes.wake(item.message.chat)
            return 1
        chatter = takewhile(
            lambda i: not (i.message.addressed or may_have_more_parts(i.message)), backlog.items[1:]
        )
        await self._overhear(heard := [item, *chatter] if item is backlog.items[0] else [item])
        return len(heard)

    async def _overhear(self, items: list[InboxItem]) -> None:
        """Listening costs no model call, and does not even load the conversation."""
        key, storage = items[0].conversation_id, self.services.storage
        cached = self.conversations.cached(key)
        transcript = (
            cached.transcript
            if cached
            else await StoredTranscript.open(storage, key, SYSTEM, view=False)
        )
        zone = await self.services.zone(key)
        await transcript.take_in([(item, to_message(item.message, zone)) for item in items])
        self.conversations.weigh(key)

    async def _handle(self, item: InboxItem) -> None:
        start, outcome = time.monotonic(), "failed"
        try:
            # Of the turns that several crashes have cut short, one may be the cause of them.
            async with self._suspects if item.attempts >= _SUSPECT_ATTEMPTS else nullcontext():
                await self._work(await self._turn(item))
            outcome = "done"
        except StaleSession:
            raise
        except ThreadkeepError as error:
            log.warning("A turn failed: %s", error)
            await self._give_up(item, "it failed", f"⚠️ {error}")
        except Exception:
            log.exception("A turn failed.")
            self.conversations.forget(item.conversation_id)
            await self._give_up(item, "it failed", f"⚠️ {_UNEXPECTED}")
        finally:
            metrics.count("turns", outcome)
            metrics.count("turn_seconds", outcome, time.monotonic() - start)
        self.conversations.weigh(item.conversation_id)

    async def _work(self, turn: Turn) -> None:
        item, key = turn.item, turn.item.conversation_id
        name = command_name(item.message.text)
        if item.message.scheduled and not await self.services.gate.admits(item.message):
            await inbox.finish(self._database, item)
        elif item.message.scheduled == "reminder":
            await turn.remind()
        elif name and not commands.is_slow(name):
            await self._command(turn)
        elif item.id < self._stop_before.get(key, 0) or not await self._stoppable(
            item, self._command(turn) if name else turn.answer()
        ):
            self._stopped.add(key)
            await self._give_up(item, "the user stopped it", None)

    async def _stoppable(self, item: InboxItem, work: Coroutine[Any, Any, None]) -> bool:
        """Run the work, and say whether it ran to its end."""
        key, task = item.conversation_id, asyncio.create_task(work)
        self._running[key] = item.id, task
        try:
            await task
        except asyncio.CancelledError:
            if (lane := asyncio.current_task()) and lane.cancelling():
                raise
            return False
        finally:
            del self._running[key]
        return True

    async def _command(self, turn: Turn) -> None:
        key = turn.item.conversation_id
        reply = await commands.run(turn, stopped=key in self._stopped)
        await inbox.finish(
            self._database, turn.item, [Post(reply) if isinstance(reply, str) else reply]
        )
        if self._stop_before.get(key) == turn.item.id:
            del self._stop_before[key]
            self._stopped.discard(key)

    async def _give_up(self, item: InboxItem, reason: str, reply: str | None) -> None:
        await (await self._turn(item)).abandon(reason, [Post(reply)] if reply else [])

    async def _turn(self, item: InboxItem) -> Turn:
        conversation = await self.conversations.get(item.conversation_id)
        conversation.asker, conversation.transcript.tab.payer = item.message, item.message.identity
        return Turn(item, conversation)
