"""Previews through the real Telegram library: beside other chats, and across crashes."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from agent.events import TextDelta
from gateway.delivery.preview_text import MAX_CHARS
from gateway.envelopes import Chat, Incoming, Post
from gateway.platforms.base import Part
from gateway.platforms.telegram.adapter import Telegram
from gateway.store import inbox, outbox, previews
from gateway.store.previews import PreviewMessage
from tests.fakes.models import Say
from tests.fakes.server import until
from tests.fakes.telegram import USER, flood
from tests.support import configure, daemon, query

GROUP = -100


def endless(text):
    return Say(text, before_the_end=asyncio.Event().wait)


def tracked(home):
    return query(home, "SELECT message_id FROM previews")


async def test_a_preview_of_a_long_reply_splits_only_its_end(telegram, running, brisk, monkeypatch):
    sizes, split = [], Telegram.split
    monkeypatch.setattr(
        Telegram, "split", lambda self, text, md: sizes.append(len(text)) or split(self, text, md)
    )
    async with running() as gateway:
        asked = Incoming(Chat("telegram", str(USER)), "1", "", "", "", 0)
        with gateway.services.delivery.preview(asked) as preview:
            for number in range(4):
                preview.on_event(TextDelta("**word** " * 7_333 + f"end{number} "))
                ending = f"end{number} …"
                await until(lambda e=ending: telegram.drafts and telegram.drafts[-1].endswith(e))
    assert max(sizes) <= MAX_CHARS


async def test_a_flood_wait_in_a_group_leaves_previews_and_typing_elsewhere(
    model, telegram, running, brisk
):
    telegram.faults["sendChatAction"] = [flood(600)]
    model.script = [endless("In the group "), endless("In private ")]
    async with running():
        telegram.say("@keep_bot go", chat=GROUP)
        await until(lambda: model.turns and not telegram.faults["sendChatAction"])
        telegram.say("go")
        await until(lambda: telegram.drafts and telegram.actions)
    assert telegram.actions == [(USER, "typing")] and telegram.sent == []


async def test_a_groups_topics_take_turns(telegram, running, brisk):
    async with running() as gateway:
        delivery = gateway.services.delivery
        first, second = (Incoming(Chat("telegram", f"-1/{n}"), n, "", "", "", 0) for n in "12")
        with delivery.preview(first) as one, delivery.preview(second) as two:

            def both_are_edited():
                one.on_event(TextDelta("one "))
                two.on_event(TextDelta("two "))
                return {text[:3] for text in telegram.edits} == {"one", "two"}

            await until(both_are_edited)
        await until(lambda: not telegram.sent)


async def test_an_answer_counts_against_the_pace_of_every_topic(
    telegram, running, brisk, monkeypatch
):
    monkeypatch.setattr("gateway.platforms.telegram.adapter.GROUP_PREVIEW_PAUSE", 50)
    async with running() as gateway:
        delivery = gateway.services.delivery
        await delivery.post(Chat("telegram", "-1/1"), Post("An answer."))
        await delivery.idle()
        with delivery.preview(Incoming(Chat("telegram", "-1/2"), "1", "", "", "", 0)) as preview:
            preview.on_event(TextDelta("Half of "))
            await until(lambda: telegram.actions)
    assert telegram.texts == ["An answer."]


@pytest.mark.parametrize("victim", ["run", pytest.param("worker", marks=pytest.mark.postgres)])
async def test_a_kill_during_a_preview_leaves_only_the_answer(
    request, home, model, telegram, monkeypatch, victim
):
    model.script = [endless("Half of the "), "The whole answer."]
    async with AsyncExitStack() as stack:
        if victim == "worker":
            url = request.getfixturevalue("postgres").new_database()
            monkeypatch.setenv("THREADKEEP_DATABASE_URL", url)
        configure(home, model, telegram=telegram, worker={"dead_after_seconds": 3})
        if victim == "worker":
            await stack.enter_async_context(daemon(home))
        async with daemon(home, victim):
            telegram.say("@keep_bot go", chat=GROUP)
            await until(lambda: telegram.sent and tracked(home))
        assert telegram.texts == ["Half of the …"]
        await stack.enter_async_context(daemon(home, victim))
        await until(lambda: telegram.texts == ["The whole answer."] and not tracked(home))


async def test_a_preview_that_could_not_be_deleted_goes_after_the_next_start(
    home, model, telegram, running, brisk
):
    model.script = [Say("One two", before_the_end=lambda: until(lambda: tracked(home)))]
    telegram.faults = {"editMessageText": [flood(600)], "deleteMessage": [flood(600)]}
    async with running():
        telegram.say("@keep_bot go", chat=GROUP)
        await until(lambda: not telegram.faults["deleteMessage"] and len(telegram.sent) == 2)
    async with running():
        await until(lambda: telegram.texts == ["One two"] and not tracked(home))


@pytest.mark.parametrize("text", [" ", "Unsplittable"])
async def test_a_post_with_nothing_to_send_leaves_no_preview(telegram, running, monkeypatch, text):
    split = Telegram.split

    def failing_split(self, text, markdown):
        if text == "Unsplittable":
            raise RecursionError
        return split(self, text, markdown)

    monkeypatch.setattr(Telegram, "split", failing_split)
    async with running() as gateway:
        chat = Chat("telegram", str(GROUP))
        preview = await gateway.platforms[0].send(chat.id, Part("Half …"))
        await gateway.services.delivery.post(chat, Post(text, replaces=preview))
        await until(lambda: "Half …" not in telegram.texts)


async def test_a_preview_is_either_replaced_or_deleted_and_never_both(either_database, database):
    chat = Chat("telegram", "-1")
    asked = Incoming(chat, "1", "", "", "", 0)
    item = await inbox.accept(database, asked)
    early, late = (PreviewMessage.of(chat, each) for each in ("early", "late"))
    await previews.add(database, early, asked)
    assert await previews.abandon_ended(database, ["telegram"]) == []
    assert await previews.abandon_for(database, asked) == [early]
    await previews.add(database, late, asked)
    await inbox.finish(database, item, [Post("a", replaces="early"), Post("b", replaces="late")])
    assert [each.post.replaces for each in await outbox.unsent(database, chat)] == [None, "late"]
    assert await previews.abandon_ended(database, ["discord"]) == []
    assert await previews.abandon_ended(database, ["telegram"]) == [early]
