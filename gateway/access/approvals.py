"""Asking one person about one exact call. Only their own command or button is an answer."""

import asyncio
import hashlib
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from agent.clock import Clock
from agent.tools.registry import ToolError
from gateway.envelopes import Incoming, Post
from gateway.runtime.slots import without_slots
from gateway.store import approvals
from gateway.store.db.database import Database

_APPROVAL_TTL = 15 * 60
POLL_SECONDS = 1.0  # Between two polls of the store, as the answer may arrive in another process.


class Approvals:
    """The approval of tool calls. Questions and answers are stored, so they outlast a restart."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._answered: dict[str, asyncio.Event] = {}
        self._next_poll = 0.0

    async def require(
        self,
        conversation_id: int,
        of: Incoming,
        question: str,
        on_posted: Callable[[], None],
    ) -> None:
        """Ask the sender of `of`, wait for the answer, and raise `ToolError` unless it is yes.

        `on_posted` is called once the question is in the outbox.
        An approval is good for this one call, once. The wait holds no slot.
        """
        call = hashlib.sha256(ascii((of.key, question)).encode()).hexdigest()
        expires_at = self._clock.now() + _APPROVAL_TTL
        prompt = partial(_build_prompt, question, of)
        asked = await approvals.ask(self._database, conversation_id, call, of, expires_at, prompt)
        on_posted()
        granted = await self._wait_for_verdict(asked)
        if not (await approvals.use(self._database, asked.code) and granted):
            raise ToolError(
                "The user said no." if granted is False else "Nobody approved it in time."
            )

    async def _wait_for_verdict(self, asked: approvals.Question) -> bool | None:
        """Whether the call was approved, or None if no answer came or it is too old to use."""
        answered = asyncio.Event()
        self._answered[asked.code] = answered
        try:
            async with without_slots():
                while not answered.is_set() and self._clock.now() < asked.expires_at:
                    await self._poll()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(answered.wait(), POLL_SECONDS)
        finally:
            del self._answered[asked.code]
        granted = await approvals.verdict(self._database, asked.code)
        return granted if self._clock.now() < asked.expires_at + _APPROVAL_TTL else None

    async def _poll(self) -> None:
        """Wake those whose answers are stored. One read serves all who wait, however many."""
        if time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + POLL_SECONDS
            for code in await approvals.answered(self._database):
                self._wake(code)

    def _wake(self, code: str) -> None:
        if code in self._answered:
            self._answered[code].set()

    async def answer(self, by: Incoming, code: str, granted: bool) -> str:
        """Record someone's /approve or /deny, and return what to tell them."""
        code = re.sub("[^0-9a-f]", "", code.lower())
        reply = "Approved." if granted else "Denied."
        if not await approvals.answer(self._database, code, by, granted, self._clock.now(), reply):
            return "Nothing with that code is waiting for your answer here."
        self._wake(code)
        return reply


def _build_prompt(question: str, of: Incoming, code: str) -> Post:
    """The question as a post with Approve and Deny buttons.

    The call is escaped and fenced, so that nothing in it can hide, or pass for our own words.
    """
    heading, _, details = question.partition("\n")
    shown = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in details)
    fence = "`" * (3 + max(map(len, re.findall("``+", shown)), default=0))
    who = "" if of.private else " Only the person who asked can answer."
    buttons = ("Approve", f"/approve {code}"), ("Deny", f"/deny {code}")
    return Post(f"{heading}{who}\n{fence}\n{shown}\n{fence}", markdown=True, buttons=buttons)
