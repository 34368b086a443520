"""What becomes of one message that is addressed to us, and what is said if that fails."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from agent.errors import ThreadkeepError
from gateway.access.gate import Gate
from gateway.commands.runner import CommandRunner
from gateway.commands.table import is_interruptible
from gateway.conversation.cache import ConversationCache
from gateway.conversation.conversation import Conversation
from gateway.conversation.turn import Turn
from gateway.delivery.sender import Delivery
from gateway.envelopes import InboxItem, Post, command_name
from gateway.inbox.interrupts import Interrupts
from gateway.runtime import metrics
from gateway.store import inbox
from gateway.store.db.database import Database
from gateway.store.sessions import StaleSession
from gateway.store.standing import ChatChoices

log = logging.getLogger(__name__)

_SUSPECT_ATTEMPTS = 4
_UNEXPECTED = "Something went wrong on my side, and the log has the details. Your message is kept."


class Handler:
    """Takes an inbox item to its end: as a reminder, as a command, or as a turn of the agent."""

    def __init__(
        self,
        database: Database,
        gate: Gate,
        delivery: Delivery,
        conversations: ConversationCache,
        commands: CommandRunner,
        interrupts: Interrupts,
        new_turn: Callable[[InboxItem, Conversation], Turn],
    ) -> None:
        self._database = database
        self._gate = gate
        self._delivery = delivery
        self._conversations = conversations
        self._commands = commands
        self._interrupts = interrupts
        self._new_turn = new_turn
        # Of the turns that several crashes have cut short, one may be the cause. They run singly.
        self._suspects = asyncio.Lock()

    async def handle(self, item: InboxItem, choices: ChatChoices | None) -> None:
        start = time.monotonic()
        outcome = "failed"
        try:
            async with self._suspects if item.attempts >= _SUSPECT_ATTEMPTS else nullcontext():
                await self._route(item, choices)
            outcome = "done"
        except StaleSession:
            raise
        except ThreadkeepError as error:
            log.warning("A turn failed: %s", error)
            await self._abandon(item, "it failed", Post(f"⚠️ {error}"))
        except Exception:
            log.exception("A turn failed.")
            self._conversations.evict(item.conversation_id)
            await self._abandon(item, "it failed", Post(f"⚠️ {_UNEXPECTED}"))
        finally:
            metrics.TURNS.labels(outcome).inc()
            metrics.TURN_SECONDS.labels(outcome).inc(time.monotonic() - start)

    async def _route(self, item: InboxItem, choices: ChatChoices | None) -> None:
        turn = await self._turn(item)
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
        reply = await self._commands.run(turn, stopped)
        await inbox.finish(self._database, item, [Post(reply) if isinstance(reply, str) else reply])
        self._delivery.wake(item.message.chat)
        self._interrupts.finish(item)

    async def _abandon(self, item: InboxItem, reason: str, *reply: Post) -> None:
        turn = await self._turn(item)
        await turn.abandon(reason, reply)

    async def _turn(self, item: InboxItem) -> Turn:
        conversation = await self._conversations.get(item.conversation_id)
        conversation.serve(item.message)
        return self._new_turn(item, conversation)
