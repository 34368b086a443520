"""One turn: a stored message goes in, and a stored reply comes out."""

import logging
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from datetime import tzinfo
from itertools import takewhile
from zoneinfo import ZoneInfo

from agent.context.context import Context
from agent.context.edits import announce_standing, attach_recall, rewrite_view
from agent.context.refusals import (
    FAILED,
    has_open_turn,
    is_refusal_note,
    withdraw_overheard,
    withdraw_turn,
)
from agent.events import Compacted, Event, Finished, Notice, Said, StepDone, ToolStarted, events_for
from agent.history.repair import stub_result, unanswered_calls
from agent.loop import reset_turn
from agent.messages import Message, is_request, note
from agent.nudges import is_nudge
from agent.providers.endpoint import APP_SERVER
from agent.providers.errors import ProviderError
from agent.redaction import hide_known
from gateway.conversation.conversation import Conversation
from gateway.conversation.hygiene import run_hygiene
from gateway.conversation.multipart import Multipart, may_have_more_parts
from gateway.conversation.refused_turns import (
    TurnRefused,
    check_history,
    describe_left_out,
    is_caused_by_messages,
)
from gateway.delivery.previews import Preview
from gateway.delivery.sender import Delivery
from gateway.envelopes import CONSOLE, InboxItem, Incoming, Post, command_name
from gateway.media.reader import AttachmentReader
from gateway.media.to_message import to_message
from gateway.store import approvals, inbox
from gateway.store.db.database import Database
from gateway.store.resending import is_stored_form
from gateway.store.sessions import StaleSession
from gateway.store.standing import ChatChoices

log = logging.getLogger(__name__)

_CRASHES_BEFORE_ALONE = 3  # Then a turn takes in no later message, which may be the cause.
_UNREAD_ATTACHMENTS = "Reading what you attached kept failing, so I answer without it."
_ALSO_AS_FILE = 12_000  # Characters.


@dataclass
class Turn:
    """The work on one inbox item. After a restart it goes on where the transcript ends."""

    item: InboxItem
    conversation: Conversation
    database: Database
    delivery: Delivery
    attachments: AttachmentReader
    multipart: Multipart
    reads_attachments: bool = True  # If not, they are only named.
    _preview: Preview | None = None
    _has_unsent_text: bool = False
    _has_failed_to_take_in: bool = False

    async def answer(self, choices: ChatChoices | None = None) -> None:
        """Have the agent answer the message. Pass the chat's choices if they have been read."""
        asked = self.item.message
        with self.delivery.preview(asked, resumed=self.item.stored) as self._preview:
            if not await self._begin(choices):
                return
            finished = await self._run(resume=self.item.stored)
            while may_have_more_parts(asked) and await self._take_in(self._is_late_part):
                finished = await self._run(resume=False)
            reply = self._as_posts(finished.text)
        await self._end([finished.message], reply)
        if scheduler := (await self.conversation.agent()).scheduler:
            await scheduler.look_ahead()

    async def remind(self) -> None:
        """Send a reminder, without the model. It is stored, so that the agent knows of it."""
        text = self.item.message.text
        header = (await self._read(self.item.message))["header"]
        due: Message = {**note("user", "[A reminder is due.]"), "header": header}
        await self._end([due, note("assistant", text)], [Post(text)])

    async def abandon(self, reason: str, reply: Sequence[Post]) -> None:
        """End the turn without an answer, keeping the message and leaving the history valid."""
        transcript = self.conversation.transcript
        reset_turn(transcript)
        if self._needs_storing and not self.item.message.stored_as:
            message = to_message(self.item.message, await transcript.time_zone())
            await transcript.begin_turn(self.item, [message])
        await self._end(await self._wind_up(reason), reply)

    async def leave_history_valid(self, reason: str) -> None:
        """Close what an item that has been set aside has left open."""
        reset_turn(self.conversation.transcript)
        await self.conversation.transcript.append(*await self._wind_up(reason))

    async def withdraw(self) -> None:
        """Take a turn that has been set aside out of the view, where it would fail later ones too.

        The chat is told of all that goes with its message.
        """
        context = (await self.conversation.agent()).context
        if not (_is_ours_to_change(context) and has_open_turn(context.transcript.messages)):
            return
        withdrawn = await withdraw_turn(context, FAILED)
        others = [each for each in withdrawn if not is_stored_form(each, self.item.message)]
        if told := describe_left_out(others):
            await self.report(Notice(told))

    async def _wind_up(self, reason: str) -> list[Message]:
        """Withdraw the turn's question, and return the messages that end it early."""
        await approvals.withdraw(self.database, self.conversation.id)
        ending = self._stub_results()
        last = self.conversation.transcript.messages[-1]
        awaits_answer = is_request(last) or is_nudge(last) or is_refusal_note(last)
        if ending or last["role"] == "tool" or awaits_answer:
            ending.append(note("assistant", f"[This turn ended early: {reason}.]"))
        return ending

    async def report(self, event: Event) -> None:
        """Pass an event on to whoever it concerns."""
        chat = self.item.message.chat
        self.delivery.show(chat, event)
        if self._preview:
            self._preview.on_event(event)
        match event:
            case Notice(text):
                await self.delivery.post(chat, Post(text))
            case Said(text):
                for post in self._as_posts(text):
                    reply = replace(post, reply_to=self.item.message.reply_to)
                    self.conversation.transcript.post_with_next_write(chat, reply)
                self._has_unsent_text = True
            case ToolStarted() if self._has_unsent_text:  # It has been stored with its calls.
                self._has_unsent_text = False
                self.delivery.wake(chat)
            case Compacted():
                await self.conversation.after_compaction(event)

    def _as_posts(self, text: str) -> list[Post]:
        """The posts that deliver a text, in the preview's place. A long one is also a file."""
        if not text:
            return []
        preview = self._preview.hand_over() if self._preview else None
        posts = [Post(text, markdown=True, replaces=preview)]
        if len(text) > _ALSO_AS_FILE and self.item.message.chat.platform != CONSOLE:
            posts.append(Post("answer.md", data=hide_known(text).encode(errors="replace")))
        return posts

    # Beginning and ending

    @property
    def _needs_storing(self) -> bool:
        """Whether the message belongs in the transcript, and is not there yet."""
        return not (self.item.stored or command_name(self.item.message.text))

    async def _begin(self, choices: ChatChoices | None) -> bool:
        """Bring the transcript to where the agent can answer. False if the item is answered."""
        if switch := await self.conversation.return_to_usual_model():
            await self.report(Notice(switch))
        transcript = self.conversation.transcript
        context = (await self.conversation.agent(choices)).context
        said = []
        if self._needs_storing:
            await self._remove_earlier_try(context)
            choices = choices or await transcript.choices()
            await announce_standing(context, choices.standing)
            said = [await self._read(self.item.message, ZoneInfo(choices.timezone))]
        if not await transcript.begin_turn(self.item, said):
            return False
        if said:
            await attach_recall(context)
        # A call that was still waiting for its approval has not run, so it can be taken up.
        stubs = self._stub_results()
        if stubs and not await approvals.is_waiting(self.database, self.conversation.id):
            await transcript.append(*stubs)
        return True

    async def _remove_earlier_try(self, context: Context) -> None:
        """A message that is retried moves to the view's end. What its tools did stays in place."""
        if earlier := self.item.message.stored_as:
            view = context.transcript.messages
            others = [message for message in view if message["id"] != earlier]
            if len(others) < len(view) and _is_ours_to_change(context):
                await rewrite_view(context, others)

    async def _end(self, messages: Sequence[Message], reply: Sequence[Post]) -> None:
        ending = self.conversation.transcript.end_turn(self.item, messages, reply)
        await self.delivery.wake_after(self.item.message.chat, ending)

    def _stub_results(self) -> list[Message]:
        return list(map(stub_result, unanswered_calls(self.conversation.transcript.messages)))

    async def _read(self, incoming: Incoming, zone: tzinfo | None = None) -> Message:
        """The message as the model will see it, with its attachments read if it is to us."""
        contents = None
        if incoming.attachments and incoming.addressed and not self.reads_attachments:
            await self.report(Notice(_UNREAD_ATTACHMENTS))
        elif incoming.attachments and incoming.addressed:
            model = (await self.conversation.agent()).context.options.model
            contents = await self.attachments.read(incoming, model, self.conversation.workspace)
            for content in contents:
                if content.problem:
                    await self.report(Notice(content.problem))
        zone = zone or await self.conversation.transcript.time_zone()
        return to_message(incoming, zone, contents)

    # Running the agent

    async def _run(self, resume: bool) -> Finished:
        """Run the agent. If the model fails on this turn and not on a probe, raise `TurnRefused`.

        Before that, it is tried once more, as an outage may just have ended. Then the older
        history is checked, and then the turn is tried without the talk overheard since the last.
        """
        has_retried = False
        while True:
            try:
                return await self._run_with_fallbacks(resume)
            except ProviderError as error:
                context = (await self.conversation.agent()).context
                can_withdraw = _is_ours_to_change(context)
                if not (can_withdraw and await is_caused_by_messages(context, error)):
                    raise
                if has_retried:
                    await check_history(context, error)
                    if not (talk := await withdraw_overheard(context)):
                        raise TurnRefused(error) from error
                    await self.report(Notice(describe_left_out(talk)))
                has_retried = True
            resume = True

    async def _run_with_fallbacks(self, resume: bool) -> Finished:
        failed: set[str] = set()
        while True:
            try:
                return await self._run_agent(resume)
            except ProviderError as error:
                await self.report(Notice(await self.conversation.fall_back(error, failed)))
                resume = True

    async def _run_agent(self, resume: bool) -> Finished:
        agent = await self.conversation.agent()
        for event in events_for(await run_hygiene(agent)):
            await self.report(event)
        async with aclosing(agent.run_turn(resume=resume)) as events:
            while not isinstance(event := await anext(events), Finished):
                await self.report(event)
                if isinstance(event, StepDone) and await self._take_in(self._steers):
                    await attach_recall(agent.context)
        return event

    async def _take_in(self, belongs: Callable[[Incoming], bool]) -> bool:
        """Add the messages that wait next to this turn, as far as they belong. True if any did.

        A fault in that is not this turn's. The messages are then left for turns of their own.
        """
        if self._has_failed_to_take_in or self.item.attempts >= _CRASHES_BEFORE_ALONE:
            return False
        platforms = [self.item.message.chat.platform]
        later = await inbox.waiting(self.database, self.conversation.id, platforms, self.item.id)
        taken = list(takewhile(lambda item: belongs(item.message), later.items))
        if not taken:
            return False
        try:
            arrivals = [(item, await self._read(item.message)) for item in taken]
            await self.conversation.transcript.take_in(arrivals)
        except StaleSession:
            raise
        except Exception:
            log.exception("Later messages in %s cannot join its turn.", self.item.message.chat)
            self._has_failed_to_take_in = True
            return False
        await self.report(StepDone())
        return True

    def _steers(self, later: Incoming) -> bool:
        """Whether it joins this turn: overheard talk does, and more from the same person.

        A retried message waits for its own turn, which takes its earlier try out of the view.
        """
        if later.stored_as:
            return False
        asked = self.item.message
        same_person = (later.chat, later.sender) == (asked.chat, asked.sender)
        is_plain = not (later.scheduled or asked.scheduled or command_name(later.text))
        return not later.addressed or (same_person and is_plain)

    def _is_late_part(self, later: Incoming) -> bool:
        return self.multipart.continues(self.item.message, later)


def _is_ours_to_change(context: Context) -> bool:
    """Whether the view is all that the model knows. Only Codex's thread says what Codex has run."""
    return context.options.model.endpoint.api_mode != APP_SERVER
