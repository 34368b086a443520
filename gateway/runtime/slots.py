"""Slots limit how much work runs at once. Work that only waits for a person holds none."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

_in_use: ContextVar[tuple["Slot", ...]] = ContextVar("slots", default=())


class Slot:
    """One of a semaphore's permits, which `without_slots` can give back for a while."""

    def __init__(self, permits: asyncio.Semaphore) -> None:
        self._permits = permits
        self.is_held = False

    async def take(self) -> None:
        await self._permits.acquire()
        self.is_held = True

    def give_back(self) -> None:
        if self.is_held:
            self.is_held = False
            self._permits.release()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make it the slot of the block's work, and give it back at the end."""
        token = _in_use.set((*_in_use.get(), self))
        try:
            yield
        finally:
            _in_use.reset(token)
            self.give_back()


@asynccontextmanager
async def holding_slot(permits: asyncio.Semaphore) -> AsyncIterator[None]:
    """Like `async with permits`, except that `without_slots` knows of it."""
    slot = Slot(permits)
    await slot.take()
    with slot.in_use():
        yield


@asynccontextmanager
async def without_slots() -> AsyncIterator[None]:
    """Give this work's slots back during the block, and then queue for them again.

    Work that is cancelled or fails meanwhile winds up without them.
    """
    slots = [slot for slot in _in_use.get() if slot.is_held]
    for slot in slots:
        slot.give_back()
    yield
    for slot in slots:
        await slot.take()
