"""Nothing piles up. The `soak` benchmark does this at length, with the real daemon."""

import asyncio
import threading
import weakref
from pathlib import Path

from tests.support import configure, open_desk, prose


async def test_conversations_in_memory_are_bounded_by_their_bytes(home, model, monkeypatch):
    monkeypatch.setattr("gateway.conversation.cache.MAX_BYTES", 200_000)
    model.otherwise = prose(10_000)
    async with open_desk(configure(home, model)) as desk:
        for chat in range(15):
            await desk.ask(f"I am number {chat}", chat=str(chat))
        kept = [desk.gateway.conversations.bytes_of(each) for each in desk.gateway.conversations]
        await desk.ask("who am I?", chat="0")
    assert len(kept) > 1 and sum(kept) <= 200_000 < 15 * min(kept)
    assert "I am number 0" in model.turns[-1].text


async def test_a_prepared_summary_outlasts_other_chats(home, model, monkeypatch):
    monkeypatch.setattr("gateway.conversation.cache.MAX_BYTES", 0)
    model.window = 32_000
    async with open_desk(configure(home, model)) as desk:
        for n in range(22):
            await desk.ask(prose(1_000, n))
            await desk.ask("hello", chat="other")
    assert len(model.summaries) == len(desk.events) > 0


async def test_a_dropped_conversation_is_freed_without_the_cycle_collector(home, model):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hello")
        [transcript] = [weakref.ref(each.transcript) for each in desk.gateway.conversations]
        desk.gateway.conversations.evict(1)
        assert transcript() is None


async def test_descriptors_threads_and_tasks_stay_flat(home, model):
    async def after_more_chats(chats):
        for chat in chats:
            await desk.ask("hello", chat=str(chat))
        return len([*Path("/dev/fd").iterdir()]), threading.active_count(), len(asyncio.all_tasks())

    async with open_desk(configure(home, model)) as desk:
        early, late = await after_more_chats(range(10)), await after_more_chats(range(10, 70))
    assert all(after <= before + 4 for before, after in zip(early, late, strict=True))


async def chat_beside_large_ones(desk, chats):
    """Give these chats a large context each, and return whether the first is still in memory."""
    for chat in chats:
        await desk.ask(prose(2_000), chat=chat)
    await desk.ask("hello", chat="small")
    return 1 in [each.id for each in desk.gateway.conversations]


async def test_a_large_chat_stays_in_memory_while_it_is_active(home, model, clock, monkeypatch):
    monkeypatch.setattr("gateway.conversation.cache.MAX_BYTES", 10_000)
    monkeypatch.setattr("gateway.conversation.cache._LARGE_BYTES", 12_000)
    async with open_desk(configure(home, model), clock) as desk:
        assert await chat_beside_large_ones(desk, "ab")
        clock.time += 31 * 60
        assert not await chat_beside_large_ones(desk, "b")


async def test_large_active_chats_are_bounded_too(home, model, monkeypatch):
    monkeypatch.setattr("gateway.conversation.cache._LARGE_BYTES", 12_000)
    monkeypatch.setattr("gateway.conversation.cache.MAX_BYTES_LARGE_AND_ACTIVE", 50_000)
    async with open_desk(configure(home, model)) as desk:
        assert not await chat_beside_large_ones(desk, "abcdef")
        sizes = list(map(desk.gateway.conversations.bytes_of, desk.gateway.conversations))
    assert 25_000 < sum(size for size in sizes if size >= 12_000) <= 50_000
