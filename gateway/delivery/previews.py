"""Showing a reply while it is being written. Previews yield to everything, and may be skipped."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from agent.clock import REAL_TIME
from agent.events import Event, Retrying, StepDone, TextDelta, ToolStarted
from agent.redaction import hide_known, without_last_word
from gateway.envelopes import Incoming
from gateway.platforms.base import Platform, TryLater, Undeliverable
from gateway.runtime.rate_limit import RateLimit

_TYPING_SECONDS = 4.5
_DRAFT_SECONDS = 20  # A draft lasts 30.
_FIRST_PAUSE = 0.4  # A quicker reply needs no preview.
_MOST_AT_ONCE = 3
_MOST_A_SECOND = 12


class PreviewQuota:
    """The share of a platform's rate limit that previews and typing may take."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._rate = RateLimit(_MOST_A_SECOND, 1, REAL_TIME)
        self._paused_until = 0.0

    @property
    def paused(self) -> bool:
        return time.monotonic() < self._paused_until

    async def spend(self, call: Callable[[], Awaitable[object]]) -> bool:
        if self.paused or self.in_flight >= _MOST_AT_ONCE or not self._rate.allows():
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
    def __init__(
        self, platform: Platform, asked: Incoming, allowance: PreviewQuota, streaming: bool
    ) -> None:
        self._platform = platform
        self.chat = asked.chat
        self._chat_id = asked.chat.id
        self._reply_to = asked.reply_to
        self._allowance = allowance
        self._pause = platform.preview_pause(asked.chat.id) if streaming else None
        self._key = secrets.token_hex(8)
        self._over = asyncio.Event()
        self._text = self._progress = ""
        self._steps = 0
        self._message_id: str | None = None
        self._busy = False
        self._stale = False  # The text is from a step that has ended.
        self.overtaken = False  # Something else has been posted since it began.

    def note(self, event: Event) -> None:
        match event:
            case TextDelta(text):
                self._text = text if self._stale else self._text + text
                self._progress, self._stale = "", False
            case ToolStarted(name):
                self._steps += 1
                self._progress = f"⚙️ {name}, step {self._steps}"
            case StepDone():
                self._stale = True
            case Retrying():
                self._text = ""

    def end(self, answered: bool = False) -> str | None:
        """The message that the answer can replace at once, if any. Otherwise it is deleted."""
        self._over.set()
        if not answered or self._busy or self.overtaken or self._allowance.paused:
            return None
        taken, self._message_id = self._message_id, None
        return taken

    async def run(self) -> None:
        shown, shown_at, typed_at, pause = "", 0.0, -_TYPING_SECONDS, _FIRST_PAUSE
        while not self._over.is_set():
            text, now = self._whole(), time.monotonic()
            lapsing = not self._message_id and now - shown_at > _DRAFT_SECONDS
            if self._pause and text and (text != shown or lapsing):
                if await self._try(lambda: self._show(self._whole())):
                    shown, shown_at = text, now
                pause = self._pause or _TYPING_SECONDS
            elif now - typed_at >= _TYPING_SECONDS:
                await self._try(lambda: self._platform.typing(self._chat_id))
                typed_at = now
            with suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), pause)
        await self._take_back()

    def _whole(self) -> str:
        text = hide_known(
            without_last_word(self._text) if not self._progress else self._text
        ).strip()
        return "\n\n".join(filter(None, [text and f"{text} …", self._progress]))

    async def _try(self, call: Callable[[], Awaitable[object]]) -> bool:
        try:
            return await self._allowance.spend(call)
        except Undeliverable:
            self._pause = None
            return False

    async def _show(self, text: str) -> None:
        part = replace(self._platform.split(text, markdown=True)[-1], key=self._key)
        self._busy = True
        try:
            if self._message_id:
                await self._platform.edit(self._chat_id, self._message_id, part)
            elif not await self._platform.draft(self._chat_id, part):
                self.overtaken = False
                self._message_id = await self._platform.send(
                    self._chat_id, replace(part, reply_to=self._reply_to)
                )
        finally:
            self._busy = False

    async def _take_back(self) -> None:
        for _ in range(3 if self._message_id else 0):
            try:
                return await self._platform.delete(self._chat_id, self._message_id or "")
            except TryLater as error:
                await asyncio.sleep(error.seconds or 1)
            except Undeliverable:
                return None
