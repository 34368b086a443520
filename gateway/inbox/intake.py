"""What the adapters talk to: it lets messages in, stores them, and has them worked on."""

from dataclasses import replace
from typing import Protocol

from gateway.commands import table as commands
from gateway.conversation.conversation import Services
from gateway.envelopes import Chat, InboxItem, Incoming, Post, command_name
from gateway.media.limits import too_large, too_long
from gateway.platforms.base import MenuEntry
from gateway.runtime import metrics
from gateway.runtime.rate_limit import RateLimit
from gateway.store import chats, cursors, inbox

_TOO_FAST = (
    "That is more than `limits.messages_per_hour` allows. I keep what you write, but will not "
    "answer for a little while."
)


class TurnQueue(Protocol):
    """Whoever sees to it that stored messages get their turns: this process, or workers."""

    def arrived(self, item: InboxItem) -> None: ...

    async def resume(self) -> None:
        """Take up whatever has been left unsent or unanswered."""

    async def idle(self) -> None: ...


class Intake:
    def __init__(self, services: Services, dispatcher: TurnQueue) -> None:
        self.services = services
        self.gate = services.gate
        self.dispatcher = dispatcher
        self.menu = [MenuEntry(c.name, c.argument, c.summary) for c in commands.COMMANDS.values()]
        self._database = services.storage.database
        self._delivery = services.delivery
        self._approvals = services.approvals
        clock = services.storage.clock
        self._rate = RateLimit(services.config.settings.limits.messages_per_hour, 3_600, clock)
        self._warnings = RateLimit(1, 60, clock)

    async def receive(self, message: Incoming) -> bool:
        message = replace(message, addressed=message.addressed or commands.is_known(message.text))
        if not await self.gate.admits(message):
            if await self.gate.turn_away(message):
                self._delivery.lanes.wake(message.chat)
            return False
        if refusal := too_long(message.text):
            return await self._accept(message, [refusal], done=True)
        name = command_name(message.text)
        if name in ("approve", "deny"):  # The turn that waits for it holds the lane.
            said = await self._approvals.answer(
                message, message.text.partition(" ")[2], name == "approve"
            )
            return await self._accept(message, [said], done=True)
        if message.addressed and name != "stop" and not self._rate.allows(message.identity):
            told = [_TOO_FAST] if self._warnings.allows(message.identity) else []
            return await self._accept(replace(message, addressed=False), told, done=bool(name))
        refusals = [text for each in message.attachments if (text := too_large(each))]
        told = refusals if message.addressed else []
        nothing_else = not message.text and len(told) == len(message.attachments) > 0
        return await self._accept(message, told, done=nothing_else)

    async def _accept(self, message: Incoming, told: list[str], done: bool) -> bool:
        posts = [Post(text, reply_to=message.reply_to) for text in told]
        if (item := await inbox.accept(self._database, message, posts, done)) and not done:
            metrics.count("messages", message.chat.platform)
            self.dispatcher.arrived(item)
        if posts:
            self._delivery.lanes.wake(message.chat)
        return True

    async def move(self, old: Chat, new: Chat) -> None:
        await chats.move(self._database, old, new)
        await self.dispatcher.resume()

    async def people(self, platform: str) -> list[str]:
        return await self.gate.known_ids(platform)

    async def cursor(self, name: str) -> str | None:
        return await self._database.read(lambda sql: cursors.get(sql, name))

    async def set_cursor(self, name: str, value: str) -> None:
        await self._database.write(lambda sql: cursors.put(sql, name, value))

    async def idle(self) -> None:
        await self.dispatcher.idle()
