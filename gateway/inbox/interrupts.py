"""Ending a running turn, and those that wait, because a later message says so."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from gateway.envelopes import InboxItem


class Interrupts:
    """An interrupting command ends all of its conversation's work that was asked for before it.

    It cancels the running turn as it arrives, the turns that wait are skipped, and then it has a
    turn of its own, in which it can say whether it stopped anything.
    """

    def __init__(self) -> None:
        # All three are by conversation.
        self._running: dict[int, tuple[int, asyncio.Task[None]]] = {}  # With its item's id.
        self._pending: dict[int, int] = {}  # The latest interrupt that has not had its turn.
        self._effective: set[int] = set()  # That interrupt has stopped something.

    def expect(self, interrupt: InboxItem) -> None:
        """Skip the work that waits before this item."""
        latest = self._pending.get(interrupt.conversation_id, 0)
        self._pending[interrupt.conversation_id] = max(latest, interrupt.id)

    def cancel_running(self, conversation_id: int, before: int) -> None:
        """Cancel the running turn, if it is for an item from before that id."""
        if running := self._running.get(conversation_id):
            item_id, task = running
            if item_id < before:
                task.cancel()

    async def run(self, item: InboxItem, work: Callable[[], Coroutine[Any, Any, None]]) -> bool:
        """Do the item's work unless it is interrupted, and say whether it ran to its end."""
        key = item.conversation_id
        if item.id >= self._pending.get(key, 0) and await self._run_cancellable(item, work()):
            return True
        self._effective.add(key)
        return False

    async def _run_cancellable(self, item: InboxItem, work: Coroutine[Any, Any, None]) -> bool:
        task = asyncio.create_task(work)
        self._running[item.conversation_id] = item.id, task
        try:
            await task
        except asyncio.CancelledError:
            lane = asyncio.current_task()
            if lane and lane.cancelling():  # It is a shutdown, and no interrupt.
                raise
            return False
        finally:
            del self._running[item.conversation_id]
        return True

    def has_stopped_work(self, conversation_id: int) -> bool:
        return conversation_id in self._effective

    def finish(self, item: InboxItem) -> None:
        """This command has had its turn. If it was the pending interrupt, that is over."""
        if self._pending.get(item.conversation_id) == item.id:
            del self._pending[item.conversation_id]
            self._effective.discard(item.conversation_id)
