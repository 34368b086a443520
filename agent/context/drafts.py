"""Drafts: compactions that are worked out from a snapshot while the conversation goes on."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, Protocol

from agent.compaction.job import Snapshot
from agent.events import Compacted, Outcome
from agent.history.repair import unanswered_calls
from agent.messages import Message, rounds
from agent.session.transcript import Transcript
from agent.tokens import estimate_messages_tokens_rough

log = logging.getLogger(__name__)

Fingerprint = list[list[object]]
WriteDraft = Callable[[], Coroutine[Any, Any, None]]


def fingerprint(messages: list[Message]) -> Fingerprint:
    """Enough of each message to tell if it has since been replaced, shortened or annotated."""
    return [
        [m.get("id"), len(m.get("content") or ""), "recalled" in m, "provider_data" in m]
        for m in messages
    ]


def without_open_round(snapshot: Snapshot) -> Snapshot:
    """The snapshot up to any round whose calls are still running.

    A compaction would give those calls stub results, and their real ones would follow as well.
    """
    if not unanswered_calls(snapshot.messages):
        return snapshot
    *_, open_round = rounds(snapshot.messages)
    closed = snapshot.messages[: -len(open_round)]
    request = snapshot.cached_request
    return replace(
        snapshot,
        messages=closed,
        tokens=snapshot.tokens - estimate_messages_tokens_rough(open_round),
        cached_request=replace(request, messages=closed) if request else None,
    )


@dataclass(frozen=True)
class Draft:
    """The outcome of compacting a snapshot, not yet committed. It is plain data."""

    covers: Fingerprint  # Of the snapshot.
    outcome: Outcome
    scale: float | None = None  # The snapshot's token scale, which saves counting it again.

    def applies_to(self, messages: list[Message]) -> bool:
        """Whether the view has only grown since the snapshot, which ended between rounds."""
        covered = messages[: len(self.covers)]
        return fingerprint(covered) == self.covers and not unanswered_calls(covered)


class Drafts(Protocol):
    """Where one conversation's draft is written, and where it waits until it lands.

    This is all that differs between a single process and workers.
    """

    @property
    def is_writing(self) -> bool:
        """Whether this process is writing one now."""

    @property
    def is_in_memory(self) -> bool:
        """Whether one would be lost with this object."""

    async def order(self, write: WriteDraft) -> None:
        """Have one written: by running `write`, or by a call to `write_ordered_draft` elsewhere."""

    async def wait(self) -> None:
        """Wait while `is_writing`. Cancelling the wait does not cancel the writing."""

    async def save(self, draft: Draft) -> None:
        """Keep it, and record what it cost."""

    async def load(self) -> Draft | None: ...

    def discard(self) -> None:
        """Stop writing, and forget what is in memory."""


class LocalDrafts:
    """`Drafts` for a single process: a task writes the draft, and it waits in memory."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._task: asyncio.Task[None] | None = None
        self._draft: Draft | None = None

    @property
    def is_writing(self) -> bool:
        return self._task is not None and not self._task.done()

    @property
    def is_in_memory(self) -> bool:
        is_usable = self._draft is not None and isinstance(self._draft.outcome, Compacted)
        return self.is_writing or is_usable

    async def order(self, write: WriteDraft) -> None:
        self.discard()
        self._task = asyncio.create_task(write())
        self._task.add_done_callback(_log_failure)

    async def wait(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    async def save(self, draft: Draft) -> None:
        await self._transcript.save_state()
        self._draft = draft

    async def load(self) -> Draft | None:
        return self._draft

    def discard(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None
        self._draft = None


def _log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("A background compaction failed.", exc_info=error)
