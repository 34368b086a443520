"""Showing a reply while it is being written. Previews yield to everything, and may be skipped."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from agent.clock import REAL_TIME
from agent.events import Event, Retrying, Said, StepDone, TextDelta, TextWithdrawn, ToolStarted
from agent.redaction import hide_known, without_last_word
from gateway.envelopes import Incoming
from gateway.platforms.base import Platform, TryLater, Undeliverable
from gateway.runtime.rate_limit import RateLimit

# Times are in seconds.
_TYPING_INTERVAL = 4.5
_REFRESH_INTERVAL = 20  # An ephemeral preview disappears after 30.
FIRST_PREVIEW_DELAY = 0.4  # A quicker reply needs no preview.
_MAX_IN_FLIGHT = 3
_MAX_CALLS_PER_SECOND = 12
_MAX_DELETE_ATTEMPTS = 3


class PreviewQuota:
    """The share of a platform's rate limit that previews and typing may take."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._rate = RateLimit(_MAX_CALLS_PER_SECOND, 1, REAL_TIME)
        self._paused_until = 0.0

    @property
    def paused(self) -> bool:
        return time.monotonic() < self._paused_until

    async def try_call(self, call: Callable[[], Awaitable[object]]) -> bool:
        """Make the call if the quota allows one now, and return whether it went through.

        Nothing is queued. If the platform asks for a wait, all its previews pause for that long.
        """
        if self.paused or self.in_flight >= _MAX_IN_FLIGHT or not self._rate.allows():
            return False
        self.in_flight += 1
        try:
            await call()
        except TryLater as error:
            self._paused_until = time.monotonic() + (error.seconds or 1)
            return False
        finally:
            self.in_flight -= 1
        return True


class Preview:
    """The typing indicator and the growing text that one chat sees during one turn.

    The turn feeds `on_event` with its events, while `run` shows them from a task of its own. The
    text goes into an ephemeral preview where the platform has those, and otherwise into a real
    message that is edited. That message finally becomes the answer, or is deleted.
    """

    def __init__(
        self, platform: Platform, incoming: Incoming, quota: PreviewQuota, streaming: bool
    ) -> None:
        self._platform = platform
        self.chat = incoming.chat
        self._chat_id = incoming.chat.id
        self._reply_to = incoming.reply_to
        self._quota = quota
        # Seconds between two updates of the text, or None to show only typing.
        self._pause = platform.preview_pause(incoming.chat.id) if streaming else None
        self._key = secrets.token_hex(8)
        self._ended = asyncio.Event()
        self._text = ""
        self._progress = ""  # A line about the tool that is running.
        self._steps = 0
        self._message_id: str | None = None
        self._sending = False
        self._stale = False  # The text is from a step that has ended.
        self.overtaken = False  # Something else has been posted, which may stand below it.

    def on_event(self, event: Event) -> None:
        """Take in an event of the turn. What it changes is shown at the next update."""
        match event:
            case TextDelta(text):
                self._text = text if self._stale else self._text + text
                self._progress = ""
                self._stale = False
            case ToolStarted(name):
                self._steps += 1
                self._progress = f"⚙️ {name}, step {self._steps}"
            case StepDone():
                self._stale = True
            case Retrying() | TextWithdrawn() | Said():
                self._text = ""

    def end(self) -> None:
        self._ended.set()

    def hand_over(self) -> str | None:
        """Return the id of the preview's message, if a post can replace it at once.

        The caller then owns that message. Otherwise `run` deletes it in the end. Only a turn's
        first post can replace it, since a later preview may have been sent ahead of that post.
        """
        can_be_replaced = not (self._sending or self.overtaken or self._quota.paused)
        self.overtaken = True
        if not can_be_replaced:
            return None
        message_id = self._message_id
        self._message_id = None
        return message_id

    async def run(self) -> None:
        """Keep the chat up to date until `end`, then delete the message if it was not handed over.

        Each pass makes one call at most. It shows the text if that has changed or is about to
        disappear, and otherwise renews the typing indicator when that is due.
        """
        shown = ""
        shown_at = 0.0
        typed_at = -_TYPING_INTERVAL
        pause = FIRST_PREVIEW_DELAY
        while not self._ended.is_set():
            text = self._render()
            now = time.monotonic()
            expiring = not self._message_id and now - shown_at > _REFRESH_INTERVAL
            if self._pause and text and (text != shown or expiring):
                if await self._try_call(lambda: self._show(self._render())):
                    shown = text
                    shown_at = now
                pause = self._pause or _TYPING_INTERVAL
            elif now - typed_at >= _TYPING_INTERVAL:
                await self._try_call(lambda: self._platform.typing(self._chat_id))
                typed_at = now
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), pause)
        if self._message_id:
            await self._delete(self._message_id)

    def _render(self) -> str:
        """The text so far with secrets masked, and the progress line."""
        complete_words = self._text if self._progress else without_last_word(self._text)
        text = hide_known(complete_words).strip()
        if text:
            text += " …"
        return "\n\n".join(filter(None, [text, self._progress]))

    async def _try_call(self, call: Callable[[], Awaitable[object]]) -> bool:
        """Make a call within the quota. Once the platform refuses one, no more text is shown."""
        try:
            return await self._quota.try_call(call)
        except Undeliverable:
            self._pause = None
            return False

    async def _show(self, text: str) -> None:
        """Show the text, or its last part if it is longer than one message."""
        part = replace(self._platform.split(text, markdown=True)[-1], key=self._key)
        self._sending = True
        try:
            if self._message_id:
                await self._platform.edit(self._chat_id, self._message_id, part)
            elif not await self._platform.show_ephemeral(self._chat_id, part):
                self._message_id = await self._platform.send(
                    self._chat_id, replace(part, reply_to=self._reply_to)
                )
        finally:
            self._sending = False

    async def _delete(self, message_id: str) -> None:
        for _ in range(_MAX_DELETE_ATTEMPTS):
            try:
                await self._platform.delete(self._chat_id, message_id)
                return
            except TryLater as error:
                await asyncio.sleep(error.seconds or 1)
            except Undeliverable:
                return
