"""Which previews may go, on a fake clock."""

import asyncio
from itertools import count

import pytest

from gateway.delivery.preview_quota import PreviewQuota
from gateway.envelopes import Chat
from gateway.platforms.base import TryLater
from gateway.platforms.telegram.adapter import GROUP_PREVIEW_PAUSE as PAUSE
from gateway.store.db.database import open_database

TOPIC, OTHER_TOPIC, ELSEWHERE = (Chat("telegram", each) for each in ("-1/1", "-1/2", "-2"))


async def succeed():
    pass


async def test_a_flood_wait_pauses_previews_and_typing_in_its_group_only(clock):
    async def flooded():
        raise TryLater("too many requests", 30)

    quota = PreviewQuota(clock)
    assert not await quota.try_call(TOPIC, flooded)
    assert await quota.try_call(ELSEWHERE, succeed, PAUSE)
    clock.time += 29
    assert not await quota.try_call(OTHER_TOPIC, succeed)
    assert not await quota.try_call(TOPIC, succeed, PAUSE)
    clock.time += 1
    assert await quota.try_call(TOPIC, succeed, PAUSE)


async def test_calls_that_hang_hold_up_their_own_chats_only(clock):
    quota, answered = PreviewQuota(clock), asyncio.Event()
    chats = [Chat("telegram", str(number)) for number in range(8)]
    hanging = asyncio.gather(*(quota.try_call(chat, answered.wait) for chat in chats))
    await asyncio.sleep(0)
    assert not await quota.try_call(chats[0], succeed)
    assert await quota.try_call(ELSEWHERE, succeed, PAUSE)
    answered.set()
    assert all(await hanging) and await quota.try_call(chats[0], succeed)


@pytest.mark.parametrize("turn_seconds", [3.5, 5, 6.2, 7, 13, 100])
@pytest.mark.parametrize("topics", [1, 4])
async def test_a_group_never_gets_over_20_messages_a_minute(clock, turn_seconds, topics):
    quota, sent, shown = PreviewQuota(clock), [], 0
    for tick in range(1, 2_000):  # Tenths of a second. Every topic always has more to show.
        clock.time += 0.1
        if tick % round(10 * turn_seconds) == 0:
            await quota.count_answer(TOPIC, PAUSE)
            sent.append(tick)
        for topic in range(topics):
            if await quota.try_call(Chat("telegram", f"-1/{topic}"), succeed, PAUSE):
                sent.append(tick)
                shown += 1
    assert all(later - first >= 600 for first, later in zip(sent, sent[20:], strict=False))
    assert shown > 10 or turn_seconds < 7


async def test_previews_wait_out_a_burst_of_answers_and_typing_does_not(clock):
    quota = PreviewQuota(clock)
    for _ in range(10):
        await quota.count_answer(TOPIC, PAUSE)
    assert await quota.try_call(TOPIC, succeed)
    for waited in count():
        if await quota.try_call(OTHER_TOPIC, succeed, PAUSE):
            assert waited == 33
            break
        clock.time += 1


@pytest.mark.postgres
async def test_a_gateway_and_its_workers_share_a_groups_pace(postgres, clock):
    async with open_database(postgres.new_database()) as database:
        gateway, *workers = (PreviewQuota(clock, database) for _ in range(4))
        await gateway.count_answer(ELSEWHERE, 50)
        assert not await workers[0].try_call(ELSEWHERE, succeed, 50)
        tries = [worker.try_call(TOPIC, succeed, 50) for worker in workers]
        assert sorted(await asyncio.gather(*tries)) == [False, False, True]
