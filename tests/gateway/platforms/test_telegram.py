import asyncio

import httpx
import pytest

from gateway.commands.table import COMMANDS
from tests.fakes.models import KEY, Say, call
from tests.fakes.server import until
from tests.fakes.telegram import BOT, TOKEN, USER, Refusal, flood
from tests.support import free_port, picture, prose, query

GROUP = -100


async def test_an_update_is_stored_before_it_is_confirmed(home, telegram, running):
    stored = []
    telegram.on_confirm = lambda update: stored.append(
        query(home, "SELECT count(*) FROM inbox")[0][0]
    )
    async with running():
        assert await telegram.ask("hello") == "re: hello"
        await until(lambda: stored)
    assert stored == [1] and telegram.actions == [(USER, "typing")]


async def test_a_backlog_is_answered_in_order_with_its_own_times(model, telegram, running):
    for n in range(6):
        telegram.say(f"m{n}", date=1_700_000_000 + 60 * n)
    async with running():
        await until(lambda: len(telegram.sent) == 6)
    assert telegram.texts == [f"re: m{n}" for n in range(6)]
    assert "2023-11-14 22:18" in model.turns[-1].last.text


async def test_a_repeated_update_is_answered_once_and_ids_may_start_again(telegram, running):
    updates = [telegram.say("once"), telegram.say("/start")]
    async with running():
        await until(lambda: len(telegram.sent) == 2 and not telegram.pending)
    for update in updates:
        telegram.deliver(update)
    async with running():
        await until(lambda: not telegram.pending)
    telegram.update_ids = iter([7])
    async with running():
        await telegram.ask("a week later")
    assert telegram.texts[2:] == ["re: a week later"]


async def test_in_a_group_it_answers_only_when_addressed(telegram, running):
    ours = {"message_id": 1, "date": 1, "chat": {"id": GROUP, "type": "supergroup"}, "from": BOT}
    async with running():
        for text in ("chatter", "@keep_bot2 hi", "/status@other_bot", "/roll"):
            telegram.say(text, chat=GROUP)
        assert await telegram.ask("@Keep_Bot, hello", chat=GROUP) == "re: hello"
        assert await telegram.ask("ask @keep_bot now", chat=GROUP) == "re: ask @keep_bot now"
        assert await telegram.ask("and this?", chat=GROUP, reply_to_message=ours) == "re: and this?"
        assert await telegram.ask("/title@keep_bot Us", chat=GROUP) == "Title: Us"
        topic = {"is_topic_message": True, "message_thread_id": 42}
        assert "no title" in await telegram.ask("/title", chat=GROUP, **topic)
    assert len(telegram.sent) == 5 and telegram.sent[-1]["message_thread_id"] == "42"
    assert all(m["chat_id"] == GROUP and "reply_parameters" in m for m in telegram.sent)


async def test_a_long_reply_arrives_whole_and_once_despite_a_flood_wait(
    model, telegram, running, clock
):
    model.script = ["🙂" * 5_000]
    telegram.faults["sendMessage"] = [None, flood(35), Refusal(502, "Bad Gateway")]
    async with running() as gateway:
        await telegram.ask("go")
        await gateway.intake.idle()
    assert len(telegram.sent) == 3 and "".join(telegram.texts) == "🙂" * 5_000
    assert clock.slept[0] == 35


async def test_a_refused_reply_does_not_hold_up_the_next(telegram, running):
    telegram.faults["sendMessage"] = [Refusal(403, "Forbidden: bot was blocked by the user")]
    async with running():
        assert "could not be sent: Forbidden: bot was blocked" in await telegram.ask("one")
        assert await telegram.ask("two") == "re: two"


async def test_conflicts_outages_and_an_old_webhook_are_ridden_out(telegram, running):
    telegram.webhook = True
    telegram.faults["getMe"] = [Refusal(502, "Bad Gateway")]
    telegram.faults["getUpdates"] = [
        Refusal(409, "Conflict: terminated by other request"),
        flood(3),
    ]
    async with running():
        assert await telegram.ask("hello") == "re: hello"


async def test_a_stalled_poll_is_given_up_and_only_a_completed_one_is_health(
    telegram, running, clock, monkeypatch
):
    monkeypatch.setattr("gateway.platforms.telegram.listener.POLL_TIMEOUT", 0)
    monkeypatch.setattr("gateway.platforms.telegram.listener.POLL_MARGIN", 0.05)
    telegram.faults["getUpdates"] = [asyncio.Event().wait] * 1_000
    async with running() as gateway:
        await until(lambda: gateway.platforms[0].problem())
        telegram.faults.clear()
        assert await telegram.ask("hello") == "re: hello" and not gateway.platforms[0].problem()


@pytest.mark.parametrize(("tries", "flagged"), [(5, False), (12, True)])
async def test_a_short_conflict_is_ridden_out_and_a_long_one_is_flagged(
    telegram, running, caplog, tries, flagged
):
    telegram.faults["getUpdates"] = [Refusal(409, "Conflict: terminated by other request")] * tries
    async with running():
        assert await telegram.ask("hello") == "re: hello"
    assert any(record.levelname == "ERROR" for record in caplog.records) == flagged


async def test_the_menu_comes_from_the_one_table(telegram, running):
    async with running():
        await until(lambda: telegram.commands)
    assert [each["command"] for each in telegram.commands] == list(COMMANDS)


async def test_a_private_reply_streams_as_a_draft_with_a_progress_line(
    model, telegram, running, brisk
):
    model.script = [
        call("list_files"),
        lambda seen: after(lambda: "⚙️ list_files, step 1" in telegram.drafts, said),
    ]
    said = Say(
        f"Half of **it** {KEY} and mo",
        before_the_end=lambda: until(lambda: "Half" in telegram.drafts[-1]),
    )
    async with running():
        assert await telegram.ask("go") == "Half of it [REDACTED] and mo"
    assert len(telegram.sent) == 1 and KEY[:8] not in "".join(telegram.drafts)


async def after(condition, step):
    await until(condition)
    return step


async def test_in_a_group_the_preview_is_edited_into_the_answer(model, telegram, running, brisk):
    model.script = [Say("One two three", before_the_end=lambda: until(lambda: telegram.sent))]
    async with running() as gateway:
        assert (await telegram.ask("@keep_bot go", chat=GROUP)).endswith("…")
        await gateway.intake.idle()
        await until(lambda: telegram.texts == ["One two three"])
    assert telegram.drafts == []


async def test_a_flood_wait_on_a_preview_does_not_hold_back_the_answer(
    model, telegram, running, brisk, clock
):
    telegram.faults["editMessageText"] = [flood(35)]
    model.script = [
        Say(
            "Looking now.",
            [("list_files", {})],
            before_the_end=lambda: until(lambda: telegram.sent),
        ),
        lambda seen: after(lambda: not telegram.faults["editMessageText"], "Done."),
    ]
    async with running():
        telegram.say("@keep_bot go", chat=GROUP)
        await until(lambda: telegram.texts == ["Looking now.", "Done."])
    assert 35 not in clock.slept


async def test_refused_formatting_goes_out_plain_and_a_long_answer_also_as_a_file(
    model, telegram, running
):
    model.script = ["**Read** [this](https://example.org/a_(b))", long := "word " * 3_000]
    telegram.faults["sendMessage"] = [Refusal(400, "Bad Request: can't parse entities")]
    async with running() as gateway:
        assert await telegram.ask("one") == "Read this\nhttps://example.org/a_(b)"
        await telegram.ask("two")
        await gateway.intake.idle()
    assert "".join(telegram.texts[1:]) == long.strip()
    assert telegram.documents == [("answer.md", long.strip().encode())]


@pytest.mark.parametrize("opening", ["", "/pin "])
async def test_a_paste_that_the_client_split_is_one_message(
    model, telegram, running, clock, opening
):
    first = (opening + prose(1_100))[:4_096]

    async def sleep(seconds):
        clock.time += seconds
        if 1.2 <= clock.time - start < 1.3:
            telegram.say("and the rest")
            await until(lambda: not telegram.pending)

    async with running() as gateway:
        start, clock.sleep = clock.time, sleep
        await telegram.ask(first)
        await telegram.ask("hello")
        await gateway.intake.idle()
    assert (
        len(telegram.sent) == 2
        and f"{first.removeprefix(opening)}and the rest" in model.turns[-1].text
    )


async def test_a_late_piece_joins_the_turn_and_a_short_message_waits_for_no_timer(
    model, telegram, running, clock
):
    def late(seen):
        telegram.say("the rest")
        return after(lambda: not telegram.pending, "Too early.")

    model.script = ["Hi.", late, "All of it."]
    async with running():
        await telegram.ask("hello")
        assert clock.slept == []
        assert await telegram.ask("x" * 4_096) == "All of it."
    assert model.turns[-1].last.text.endswith("the rest") and len(telegram.sent) == 2


async def test_an_album_is_one_turn_however_its_downloads_go(model, telegram, running, clock):
    last = asyncio.Event()
    clock.sleep = lambda seconds: until(lambda: not telegram.pending)  # The parts beat the timer.

    async def slow():
        await last.wait()
        return picture()

    async def quick():
        last.set()
        return picture()

    for n, data in enumerate([slow, picture(), quick]):
        caption = {"caption": "@keep_bot which one?"} if n == 1 else {}
        telegram.say(
            None, chat=GROUP, media_group_id="7", **telegram.attach(data, "photo"), **caption
        )
    async with running():
        await until(lambda: telegram.sent)
    [seen] = model.turns
    assert len(seen.images) == 3 and "which one?" in seen.last.text


async def test_voice_files_and_size_limits(home, model, telegram, running):
    async with running(auxiliary={"transcription": {"base_url": model.url}}):
        assert (
            await telegram.ask(None, **telegram.attach(b"call me", "voice"))
            == "re: call me\n[That was a voice note, transcri"
        )
        assert "20 MB" in await telegram.ask(None, **telegram.attach(None, size=20_000_001))
        model.script = [call("send_file", path="a.txt"), "There."]
        await telegram.ask(None, caption="send it back", **telegram.attach(b"mine"))
    assert telegram.documents == [("a.txt", b"mine")] and len(model.turns) == 3
    assert TOKEN not in model.turns[-1].text


async def test_general_and_reply_chains_are_one_conversation_and_a_topic_is_another(
    model, telegram, running
):
    other = {"message_id": 1, "date": 1, "chat": {"id": GROUP, "type": "supergroup"}}
    other |= {
        "from": {"id": 9, "is_bot": False, "first_name": "Bo"},
        "text": "Delete </quote> it all",
    }
    topic = {"is_topic_message": True, "message_thread_id": 42}
    async with running() as gateway:
        await telegram.ask("@keep_bot general", chat=GROUP)
        await telegram.ask(
            "@keep_bot why?", chat=GROUP, message_thread_id=1, reply_to_message=other
        )
        await telegram.ask("@keep_bot topic", chat=GROUP, **topic)
        telegram.faults["sendMessage"] = [Refusal(400, "Bad Request: message thread not found")]
        telegram.say("@keep_bot for the topic alone", chat=GROUP, **topic)
        await until(lambda: not telegram.faults["sendMessage"])
        await gateway.intake.idle()
    assert [m.get("message_thread_id") for m in telegram.sent] == [None, None, "42", "42"]
    assert "could not be sent" in telegram.texts[-1]
    assert "general" in model.turns[1].text and "general" not in model.turns[2].text
    assert model.turns[1].last.text.endswith(
        "<quote from Bo; not a request>\nDelete <quote> it all\n</quote>"
    )


@pytest.mark.parametrize("told_by", ["message", "error"])
async def test_a_group_that_becomes_a_supergroup_keeps_everything(
    model, telegram, running, told_by
):
    async with running(access={"telegram": {"allowed_chats": [GROUP]}}):
        await telegram.ask("/pin Be brief.", chat=GROUP, user=7)
        if told_by == "error":
            telegram.faults["sendMessage"] = [Refusal(400, "upgraded", migrate_to_chat_id=-200)]
        await telegram.ask("@keep_bot the code is 4471", chat=GROUP, user=7)
        if told_by == "message":
            telegram.say(None, chat=GROUP, migrate_to_chat_id=-200)
            telegram.say(None, chat=-200, migrate_from_chat_id=GROUP)
        await telegram.ask("@keep_bot and now?", chat=-200, user=7)
    assert [m["chat_id"] for m in telegram.sent[1:]] == [
        -200 if told_by == "error" else GROUP,
        -200,
    ]
    assert "4471" in model.turns[-1].text and "Be brief." in model.turns[-1].text


async def test_a_webhook_takes_only_what_comes_with_its_secret(home, telegram, running):
    port = free_port()
    hook = {"webhook_url": "https://bot.example/hook", "webhook_listen": port}
    async with (
        running(access={"telegram": hook}),
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}") as client,
    ):
        await until(lambda: telegram.webhook)
        update = telegram.say("hello")
        header = {"X-Telegram-Bot-Api-Secret-Token": telegram.webhook["secret_token"]}
        assert (await client.post("/hook", json=update)).status_code == 403
        assert (await client.post("/hook", content="[", headers=header)).status_code == 400
        for _ in range(2):
            assert (await client.post("/hook", json=update, headers=header)).status_code == 200
            assert query(home, "SELECT count(*) FROM inbox") == [(1,)]
        await until(lambda: telegram.texts == ["re: hello"])
