import asyncio

from gateway.runtime.slots import holding_slot, without_slots
from tests.fakes.server import until


async def wait_in_slot(permits, answer, steps):
    async with holding_slot(permits):
        async with without_slots():
            steps.append("waiting")
            await answer.wait()
        steps.append("working")


async def test_work_that_has_waited_queues_for_its_slot_again():
    permits, answer, steps = asyncio.Semaphore(1), asyncio.Event(), []
    waiter = asyncio.create_task(wait_in_slot(permits, answer, steps))
    await until(lambda: steps)
    async with holding_slot(permits):
        answer.set()
        await asyncio.wait([waiter], timeout=0.01)
        steps.append("another")
    await waiter
    assert steps == ["waiting", "another", "working"] and not permits.locked()


async def test_work_that_is_cancelled_while_it_waits_gives_its_slot_back_once():
    permits, steps = asyncio.Semaphore(1), []
    waiter = asyncio.create_task(wait_in_slot(permits, asyncio.Event(), steps))
    await until(lambda: steps)
    waiter.cancel()
    await asyncio.wait([waiter])
    async with permits:
        assert permits.locked()
