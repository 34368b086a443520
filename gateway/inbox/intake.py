"""What the adapters talk to: it lets messages in, stores them, and has them worked on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from agent.clock import Clock
from gateway.access.approvals import Approvals
from gateway.access.gate import Gate
from gateway.commands.table import COMMANDS, MidTurn, command_in
from gateway.delivery.sender import Delivery
from gateway.envelopes import Chat, InboxItem, Incoming, Post, RawUpdate, command_name
from gateway.media.limits import too_large, too_long
from gateway.platforms.base import MenuEntry
from gateway.runtime import metrics
from gateway.runtime.rate_limit import RateLimit
from gateway.runtime.retries import GaveUp
from gateway.runtime.streaks import STREAKS
from gateway.store import chats, cursors, giving_up, inbox
from gateway.store.db.database import Database

_TOO_FAST = (
    "That is more than `limits.messages_per_hour` allows. I keep what you write, but will not "
    "answer for a little while."
)


class TurnQueue(Protocol):
    """Whoever sees to it that messages get their turns: this process, or workers."""

    async def submit(self, message: Incoming, notices: Sequence[Post]) -> bool:
        """Store a message for its turn, and queue the notices. False if it is a repeat."""

    async def submit_all(self, messages: Sequence[Incoming]) -> list[InboxItem]:
        """Store messages that are no commands in one write. Returns those that are no repeats."""

    async def fire_reminders(self, now: float) -> None:
        """Submit the reminders that are due."""

    async def resume(self) -> None:
        """Take up whatever has been left unanswered."""

    async def idle(self) -> None:
        """Wait for the turns that run in this process."""


class Intake:
    """The adapters' `Host`. It checks access and limits, and stores a message before returning."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        gate: Gate,
        approvals: Approvals,
        delivery: Delivery,
        turns: TurnQueue,
        messages_per_hour: int,
    ) -> None:
        self.menu = [MenuEntry(c.name, c.argument, c.summary) for c in COMMANDS.values()]
        self._database = database
        self._gate = gate
        self._approvals = approvals
        self._delivery = delivery
        self._turns = turns
        self._rate_limit = RateLimit(messages_per_hour, 3_600, clock)
        self._rate_warnings = RateLimit(1, 60, clock)

    async def receive(self, message: Incoming) -> bool:
        if command_in(message):
            message = replace(message, addressed=True)
        if not await self._gate.admits(message):
            if await self._gate.turn_away(message):
                self._delivery.wake(message.chat)
            return False
        await self._accept(message)
        return True

    async def receive_all(self, messages: Sequence[Incoming]) -> None:
        plain: list[Incoming] = []
        for message in messages:
            if await self._needs_only_storing(message):
                plain.append(message)
            else:
                await self._store_all(plain)
                plain = []
                await self.receive(message)
        await self._store_all(plain)

    async def _needs_only_storing(self, message: Incoming) -> bool:
        """Whether it is plain text, let in and within the limits. If so, its rate is counted."""
        if command_name(message.text) or message.attachments or too_long(message.text):
            return False
        if not await self._gate.admits(message):
            return False
        return not message.addressed or self._rate_limit.allows(message.identity)

    async def _store_all(self, messages: list[Incoming]) -> None:
        if messages:
            for item in await self._turns.submit_all(messages):
                _count_stored(item.message)

    async def _accept(self, message: Incoming) -> None:
        command = command_in(message)
        mid_turn = command.mid_turn if command else None
        if refusal := too_long(message.text):
            await self._store(message, [refusal], needs_turn=False)
        elif mid_turn in (MidTurn.APPROVE, MidTurn.DENY):
            code = message.text.partition(" ")[2]
            answer = await self._approvals.answer(message, code, mid_turn is MidTurn.APPROVE)
            await self._store(message, [answer], needs_turn=False)
        elif message.addressed and not mid_turn and not self._rate_limit.allows(message.identity):
            await self._accept_too_fast(message)
        else:
            await self._accept_within_limits(message)

    async def _accept_too_fast(self, message: Incoming) -> None:
        """Keep it as overheard talk. A command is dropped."""
        notices = [_TOO_FAST] if self._rate_warnings.allows(message.identity) else []
        overheard = replace(message, addressed=False)
        await self._store(overheard, notices, needs_turn=not command_name(message.text))

    async def _accept_within_limits(self, message: Incoming) -> None:
        refusals = list(filter(None, map(too_large, message.attachments)))
        if not (message.addressed and refusals):
            await self._store(message, [], needs_turn=True)
            return
        has_more = bool(message.text) or len(refusals) < len(message.attachments)
        await self._store(message, refusals, needs_turn=has_more)

    async def _store(self, message: Incoming, notices: list[str], needs_turn: bool) -> None:
        posts = [Post(text, reply_to=message.reply_to) for text in notices]
        if not needs_turn:
            await inbox.accept(self._database, message, posts, done=True)
        elif await self._turns.submit(message, posts):
            _count_stored(message)
        if posts:
            self._delivery.wake(message.chat)

    async def set_aside(self, update: RawUpdate, cause: GaveUp) -> None:
        origin = update.origin
        if origin and not await self._gate.admits(origin):
            return
        await giving_up.on_update(self._database, update, cause)
        if origin:
            self._delivery.wake(origin.chat)

    async def move(self, old: Chat, new: Chat) -> None:
        await chats.move(self._database, old, new)
        await self._delivery.resume()
        await self._turns.resume()

    async def people(self, platform: str) -> list[str]:
        return await self._gate.known_ids(platform)

    async def cursor(self, name: str) -> str | None:
        return await self._database.read(lambda sql: cursors.get(sql, name))

    async def set_cursor(self, name: str, value: str) -> None:
        await self._database.write(lambda sql: cursors.put(sql, name, value))

    async def idle(self) -> None:
        await self._turns.idle()
        await self._delivery.idle()


def _count_stored(message: Incoming) -> None:
    metrics.MESSAGES.labels(message.chat.platform).inc()
    STREAKS.note_done("updates", message.chat.platform)
