"""No one update or answer stops Telegram's intake, and health says when something does."""

import asyncio
import json
import sqlite3
from contextlib import asynccontextmanager

import httpx
import pytest
from aiohttp import web
from sqlalchemy.exc import OperationalError

from gateway.runtime.restarts import STABLE_SECONDS
from gateway.store import set_aside
from tests.fakes.server import until
from tests.fakes.telegram import USER, Refusal
from tests.gateway.platforms.notices import NOTICE
from tests.support import free_port, query, threadkeep

SECRET = "my diagnosis"
GROUP = -100
BROKEN = {"photo": [{"width": SECRET}]}


@pytest.fixture
def hooked(telegram, running, monkeypatch):
    """The daemon with a webhook, and a function that posts an update as Telegram would."""
    monkeypatch.setattr("gateway.platforms.telegram.listener.WEBHOOK_CHECK_INTERVAL", 0.02)
    port = free_port()

    @asynccontextmanager
    async def run():
        hook = {"webhook_url": "https://bot.example/hook", "webhook_listen": port}
        async with running(access={"telegram": hook}) as gateway, httpx.AsyncClient() as client:
            await until(lambda: telegram.webhook)
            header = {"X-Telegram-Bot-Api-Secret-Token": telegram.webhook["secret_token"]}

            async def post(update):
                response = await client.post(
                    f"http://127.0.0.1:{port}", json=update, headers=header
                )
                response.raise_for_status()
                telegram.pending.remove(update)

            yield gateway, post

    return run


def fail_writes(monkeypatch, gateway, error_name):
    """Make every write fail with that error of SQLite's. Returns the list of those that did."""
    error = sqlite3.OperationalError("it takes no work")
    error.sqlite_errorname = error_name
    failed = []

    async def run(transaction):
        failed.append(transaction)
        raise OperationalError("", None, error)

    monkeypatch.setattr(gateway.services.database._writer, "run", run)
    return failed


async def test_unreadable_updates_are_set_aside_and_their_batch_is_answered(
    home, telegram, running, log
):
    nested = {"message_id": 1, "date": 1, "chat": {"id": USER, "type": "private"}}
    for _ in range(600):
        nested = nested | {"reply_to_message": nested}
    telegram.say(f"{SECRET} before", chat=GROUP)
    bad = [
        telegram.say(SECRET, **BROKEN),
        telegram.say(f"{SECRET}\ud800", date=SECRET),
        telegram.say(SECRET, reply_to_message=nested),
        telegram.say(SECRET, entities=7),
    ]
    telegram.say(SECRET, chat=GROUP, **BROKEN)  # It is not for the bot, so nobody is told.
    telegram.say(SECRET, user=666, **BROKEN)  # A stranger's is not kept.
    telegram.deliver({"update_id": next(telegram.update_ids), "message": SECRET})
    telegram.say("after")
    async with running():
        await until(lambda: "re: after" in telegram.texts and not telegram.pending)
    telegram.deliver(bad[0])
    async with running():
        await telegram.ask("again")
    assert telegram.texts == [NOTICE] * len(bad) + ["re: after", "re: again"]
    chats = [chat for [chat] in query(home, "SELECT chat_id FROM set_aside ORDER BY id")]
    assert chats == [str(USER)] * len(bad) + [str(GROUP), ""]
    assert "An update from telegram failed" in log() and "diagnosis" not in log()


async def test_the_command_line_retries_an_update_which_stays_until_that_works(
    home, telegram, running, monkeypatch, log
):
    monkeypatch.setattr("gateway.inbox.chores._POLL_SECONDS", 0.02)
    async with running():
        with monkeypatch.context() as bug:
            bug.setattr("gateway.platforms.telegram.updates._attachments", lambda m: int(m.text))
            assert await telegram.ask(f"@keep_bot {SECRET}", chat=GROUP) == NOTICE
            await threadkeep("queue", "retry", "1")
            await until(lambda: query(home, "SELECT retry, attempts FROM set_aside") == [(0, 3)])
        assert "1 item will be retried" in (await threadkeep("queue", "retry", "1")).out
        await until(lambda: len(telegram.sent) == 2 and not query(home, "SELECT * FROM set_aside"))
    assert telegram.texts == [NOTICE, f"re: {SECRET}"] and "diagnosis" not in log()


async def test_a_replay_that_hangs_holds_up_no_poll_and_is_taken_up_at_the_next_start(
    home, telegram, running, monkeypatch
):
    async with running() as gateway:
        with monkeypatch.context() as bug:
            bug.setattr("gateway.platforms.telegram.updates._attachments", lambda m: 1 / 0)
            assert await telegram.ask("hello") == NOTICE
        telegram.faults["getMe"] = [asyncio.Event().wait]
        await set_aside.ask_for_retry(gateway.services.database, [1])
        await gateway.frontend.chores.poll()
        await until(lambda: not telegram.faults["getMe"])
        assert query(home, "SELECT retry FROM set_aside") == [(1,)]
    async with running():
        await until(lambda: telegram.texts == [NOTICE, "re: hello"])


async def test_a_webhook_acknowledges_an_unreadable_update(telegram, hooked, log):
    async with hooked() as (_, post):
        await post(telegram.say(SECRET, **BROKEN))
        await post(telegram.say("after"))
        await until(lambda: telegram.texts == [NOTICE, "re: after"])
    assert "diagnosis" not in log()


@pytest.mark.parametrize("error", ["SQLITE_FULL", "SQLITE_READONLY"])
async def test_a_database_outage_skips_no_update(home, telegram, running, monkeypatch, error):
    monkeypatch.setattr("gateway.store.db.database.RETRY_SECONDS", 0.001)
    async with running() as gateway:
        with monkeypatch.context() as outage:
            failed = fail_writes(outage, gateway, error)
            telegram.say("hello")
            await until(lambda: len(failed) > 15)
            assert telegram.pending and await gateway.frontend.health.problems()
        await until(lambda: telegram.texts == ["re: hello"])
    assert query(home, "SELECT * FROM set_aside") == []


async def test_an_adapter_that_keeps_crashing_is_named_until_it_is_stable(
    telegram, running, clock, monkeypatch
):
    crashes = [RuntimeError()] * 5
    crashed_for_the_last_time = asyncio.Event()

    async def listen(self, host):
        if crashes:
            raise crashes.pop()
        crashed_for_the_last_time.set()
        await asyncio.Event().wait()

    monkeypatch.setattr("gateway.platforms.telegram.adapter.Telegram.listen", listen)
    monkeypatch.setattr("gateway.platforms.telegram.adapter.Telegram.problem", lambda self: None)
    async with running() as gateway:
        await crashed_for_the_last_time.wait()
        assert "5 times in a row" in (await gateway.frontend.health.problems())["telegram"]
        clock.time += STABLE_SECONDS
        assert await gateway.frontend.health.problems() == {}


async def test_polling_outlasts_odd_answers_and_logs_none(telegram, running, log):
    answers = [
        web.Response(status=404, text=SECRET),
        web.Response(status=401, text=SECRET),  # This is for `getMe`.
        web.Response(text='{"ok": true, "result": [{"message": {"text": "' + SECRET),
        web.json_response({"ok": True, "result": [{"message": SECRET}]}),
        web.json_response({"ok": True, "result": 7}),
    ]

    async def proxy(method, fields):
        is_next = method == ("getMe" if len(answers) == 4 else "getUpdates")
        return answers.pop(0) if answers and is_next else None

    telegram.intercept = proxy
    telegram.faults["getUpdates"] = [Refusal(404, "Not Found"), Refusal(401, "Unauthorized")]
    async with running():
        assert await telegram.ask("hello") == "re: hello"
    assert not answers and "diagnosis" not in log() and "Traceback" not in log()


async def test_a_revoked_token_ends_listening(discord, telegram, running, log):
    telegram.faults["getMe"] = [None, Refusal(401, "Unauthorized")]
    telegram.faults["getUpdates"] = [Refusal(401, "Unauthorized")]
    async with running() as gateway:
        await until(lambda: "@BotFather" in log())
        assert "refused the token" in (await gateway.frontend.health.problems())["telegram"]


async def test_a_hanging_answer_to_a_button_press_delays_no_update(telegram, running):
    telegram.faults["answerCallbackQuery"] = [asyncio.Event().wait]
    keyboard = {"inline_keyboard": [[{"text": "Go", "callback_data": "/title"}]]}
    telegram.press({"chat_id": USER, "id": 1, "reply_markup": json.dumps(keyboard)}, "Go")
    telegram.say("hello")
    async with running():
        await until(lambda: "re: hello" in telegram.texts, 20)
        await until(lambda: not telegram.faults["answerCallbackQuery"])


async def test_an_unreachable_webhook_is_named_until_it_recovers(telegram, hooked):
    async with hooked() as (gateway, post):
        platform = gateway.platforms[0]
        update = telegram.say("hello")
        telegram.webhook_error = "Connection refused"
        await until(platform.problem)
        problems = await gateway.frontend.health.problems()
        assert "cannot reach the webhook (Connection refused)" in problems["telegram"]
        await post(update)
        telegram.faults["getWebhookInfo"] = [None] * 3
        await until(lambda: not telegram.faults["getWebhookInfo"])
        assert not platform.problem()


async def test_a_webhook_that_was_removed_is_registered_again(telegram, hooked):
    async with hooked() as (_, post):
        telegram.webhook = False
        await until(lambda: telegram.webhook)
        await post(telegram.say("hello"))
        await until(lambda: telegram.texts == ["re: hello"])


async def test_setting_the_clock_neither_raises_nor_hides_a_stall(discord, running, clock):
    async with running() as gateway:
        await until(gateway.platforms[1].client.guilds_known.is_set)
        clock.offset = 7_200
        assert not any(platform.problem() for platform in gateway.platforms)
        clock.offset = -7_200
        clock.time += 100
        assert all(platform.problem() for platform in gateway.platforms)
