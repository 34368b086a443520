"""One turn: a stored message goes in, and a stored reply comes out."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import tzinfo
from itertools import takewhile
from zoneinfo import ZoneInfo

from agent.codex.agent import CodexContext
from agent.context.context import Context
from agent.events import Compacted, Event, Finished, Notice, StepDone
from agent.history.repair import stub_result, unanswered_calls
from agent.loop import events_for, run_turn
from agent.messages import Message, is_request, note
from agent.providers.errors import ProviderError
from agent.redaction import hide_known
from gateway.conversation.conversation import Conversation
from gateway.conversation.fallback import fall_back, return_to_usual_model
from gateway.conversation.hygiene import run_hygiene
from gateway.conversation.multipart import continues, may_have_more_parts
from gateway.delivery.previews import Preview
from gateway.envelopes import InboxItem, Incoming, Post, command_name
from gateway.media.reader import AttachmentReader
from gateway.media.to_message import to_message
from gateway.store import approvals, inbox

_MOST_ATTEMPTS = 7
_GAVE_UP = "I was restarted several times while answering that, so I have set it aside. Ask again?"
_ALSO_AS_FILE = 12_000  # Characters.


@dataclass
class Turn:
    item: InboxItem
    conversation: Conversation
    _preview: Preview | None = None

    async def answer(self) -> None:
        """After a restart this takes up the turn where the transcript ends."""
        if self.item.attempts >= _MOST_ATTEMPTS + bool(self.item.message.attachments):
            return await self.abandon("it kept being interrupted", [Post(_GAVE_UP)])
        with self.conversation.services.delivery.preview(self.item.message) as self._preview:
            if not await self._begin():
                return None
            finished = await self._run_with_fallbacks()
            while may_have_more_parts(self.item.message) and await self._take_in(late_pieces=True):
                finished = await self._run_with_fallbacks()
            reply = [Post(finished.text, markdown=True, replaces=self._preview.end(answered=True))]
        if len(finished.text) > _ALSO_AS_FILE and self.item.message.chat.platform != "console":
            reply.append(Post("answer.md", data=hide_known(finished.text).encode(errors="replace")))
        await self.conversation.transcript.end_turn(self.item, [finished.message], reply)
        (await self.conversation.context()).look_ahead()

    async def remind(self) -> None:
        """It needs no model, and enters the transcript so that the agent knows what it sent."""
        text, header = self.item.message.text, (await self._read(self.item.message))["header"]
        said: list[Message] = [
            note("user", "[A reminder is due.]") | {"header": header},
            note("assistant", text),
        ]
        await self.conversation.transcript.end_turn(self.item, said, [Post(text)])

    async def _begin(self) -> bool:
        if switch := await return_to_usual_model(self.conversation):
            await self.report(Notice(switch))
        transcript, context = self.conversation.transcript, await self.conversation.context()
        said = []
        if self._is_news:
            choices = await transcript.choices()
            await context.tell_standing(choices.standing)
            if self.item.message.attachments:  # One that crashes us must not do so for ever.
                await inbox.count_attempt(self.conversation.database, self.item)
            said = [await self._read(self.item.message, ZoneInfo(choices.timezone))]
        if not await transcript.begin_turn(self.item, said):
            return False
        if said:
            await context.recall()
        # A call that was still waiting for its approval has not run, so it can be taken up.
        if (stubs := self._stubs()) and not await approvals.is_waiting(
            self.conversation.database, self.conversation.id
        ):
            await transcript.append(*stubs)
        return True

    @property
    def _is_news(self) -> bool:
        return not (self.item.stored or command_name(self.item.message.text))

    async def _read(self, message: Incoming, zone: tzinfo | None = None) -> Message:
        services, read = self.conversation.services, None
        if message.attachments and message.addressed:
            platform = services.delivery.platforms[message.chat.platform]
            model = (await self.conversation.context()).setup.model
            reader = AttachmentReader(
                services.config,
                platform,
                model,
                self.conversation.workspace,
                services.storage.clock,
            )
            read = await reader.read_all(message.attachments)
            for problem in filter(None, (each.problem for each in read)):
                await self.report(Notice(problem))
        return to_message(message, zone or await services.zone(self.conversation.id), read)

    async def _run_with_fallbacks(self) -> Finished:
        failed: set[str] = set()
        while True:
            try:
                return await self._run_agent(await self.conversation.context())
            except ProviderError as error:
                await self.report(Notice(await fall_back(self.conversation, error, failed)))

    async def _run_agent(self, context: Context) -> Finished:
        for event in events_for(await run_hygiene(context)):
            await self.report(event)
        turn = context.run_turn() if isinstance(context, CodexContext) else run_turn(context)
        async with aclosing(turn) as events:
            while not isinstance(event := await anext(events), Finished):
                await self.report(event)
                if isinstance(event, StepDone) and await self._take_in():
                    await context.recall()
        return event

    async def _take_in(self, late_pieces: bool = False) -> bool:
        """What the same person has said meanwhile steers this turn. Others get their own."""
        asked, conversation = self.item.message, self.conversation

        def belongs(item: InboxItem) -> bool:
            theirs = (item.message.chat, item.message.sender) == (asked.chat, asked.sender)
            if late_pieces:
                return continues(asked, item.message)
            plain = not (
                item.message.scheduled or asked.scheduled or command_name(item.message.text)
            )
            return not item.message.addressed or (theirs and plain)

        backlog = await inbox.waiting(conversation.database, conversation.id, [asked.chat.platform])
        later = list(takewhile(belongs, (item for item in backlog.items if item.id > self.item.id)))
        if later:
            await conversation.transcript.take_in([(i, await self._read(i.message)) for i in later])
            await self.report(StepDone())
        return bool(later)

    async def report(self, event: Event) -> None:
        chat, delivery = self.item.message.chat, self.conversation.services.delivery
        delivery.platforms[chat.platform].show(chat.id, event)
        if self._preview:
            self._preview.note(event)
        if isinstance(event, Notice):
            await delivery.post(chat, Post(event.text))
        elif isinstance(event, Compacted):
            await self.conversation.announce(event)

    async def abandon(self, reason: str, reply: Sequence[Post]) -> None:
        """End the turn without an answer, keeping the message and leaving the history valid."""
        transcript, zone = (
            self.conversation.transcript,
            await self.conversation.services.zone(self.conversation.id),
        )
        if self._is_news:
            await transcript.begin_turn(self.item, [to_message(self.item.message, zone)])
        await approvals.withdraw(self.conversation.database, self.conversation.id)
        last = transcript.messages[-1]
        cut_short = self._stubs() or last["role"] == "tool" or is_request(last)
        ending = [*self._stubs(), note("assistant", f"[This turn ended early: {reason}.]")]
        await transcript.end_turn(self.item, ending if cut_short else [], reply)

    def _stubs(self) -> list[Message]:
        return list(map(stub_result, unanswered_calls(self.conversation.transcript.messages)))
