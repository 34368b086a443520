"""No one event or failed backfill stops Discord's intake, and health says when something does."""

import asyncio

import pytest
from aiohttp import web

from gateway.runtime.restarts import STABLE_SECONDS
from tests.fakes.discord import (
    BOT,
    CHANNEL,
    ROLE,
    THREAD,
    USER,
    direct_channel,
    member,
    rate_limit,
    reply,
)
from tests.fakes.server import until
from tests.gateway.platforms.notices import NOTICE
from tests.support import query, threadkeep

MENTION = f"<@{BOT['id']}>"
SECRET = "my diagnosis"
BROKEN = {"attachments": [{"id": SECRET}]}
OTHER = 2003
BY_ROLE = {"discord": {"allowed_roles": [ROLE]}}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("gateway.platforms.discord.client.GUILD_READY_TIMEOUT", 0.2)
    monkeypatch.setattr("gateway.platforms.discord.backfill.MAX_LIVE_DELAY", 0.1)


def intercept(discord, ending, answer):
    """Have a proxy answer the calls whose method and path end so. Returns the list of those."""
    seen = []

    async def proxy(request):
        if not f"{request.path} {request.method}".endswith(ending):
            return None
        seen.append(request)
        return answer() if answer else await asyncio.Event().wait()

    discord.intercept = proxy
    return seen


async def test_unreadable_events_are_set_aside_live_and_in_history(home, discord, running, log):
    await discord.say(SECRET, **BROKEN)
    await discord.say("missed")
    async with running():
        await until(lambda: discord.texts == [NOTICE, "re: missed"])
        for event in ("MESSAGE_UPDATE", "THREAD_CREATE", "MESSAGE_CREATE", "INTERACTION_CREATE"):
            await discord.dispatch(event, {"content": SECRET, "guild_id": SECRET})
        assert await discord.ask(SECRET, edited_timestamp=SECRET) == NOTICE
        await discord.interact(name="title", options=[SECRET])
        await until(lambda: len(discord.sent) == 4)
        await discord.ask("live")
    async with running():
        await discord.ask("again")
    assert discord.texts == [NOTICE, "re: missed", NOTICE, NOTICE, "re: live", "re: again"]
    assert query(home, "SELECT count(*) FROM set_aside") == [(5,)]
    assert discord.identified == 2 and "diagnosis" not in log()


async def test_a_retry_at_the_start_keeps_place_and_roles_and_costs_no_second_login(
    home, discord, running, monkeypatch
):
    with monkeypatch.context() as bug:
        bug.setattr("gateway.platforms.discord.messages._attachments", lambda m: 1 / 0)
        async with running(access=BY_ROLE):
            said = {"user": 7, "in_guild": THREAD, "member": member(ROLE)}
            assert await discord.ask(f"{MENTION} hello", **said) == NOTICE
    discord.history.clear()  # Otherwise it would be read back as well.
    await threadkeep("queue", "retry", "--all")
    logins = intercept(discord, "/users/@me GET", lambda: None)
    async with running(access=BY_ROLE):
        await until(lambda: len(discord.sent) == 2 and not query(home, "SELECT * FROM set_aside"))
    assert discord.texts == [NOTICE, "re: hello"] and discord.sent[-1]["channel"] == THREAD
    assert len(logins) == 1


async def test_a_rate_limit_on_opening_private_chats_stops_nothing_and_loses_nothing(
    discord, running, wake, clock
):
    access = {"discord": {"allowed_users": [USER, OTHER]}}
    intercept(discord, "/users/@me/channels POST", lambda: rate_limit(600))
    await discord.say("missed", user=OTHER)
    await discord.say(f"{MENTION} missed here", in_guild=True)
    async with running(access=access) as gateway:
        await until(lambda: discord.texts == ["re: missed here"] and 600 in clock.slept)
        assert await discord.ask("live") == "re: live"
        clock.time += 301
        await discord.dispatch("TYPING_START", {"channel_id": "1", "user_id": "1", "timestamp": 1})
        await until(lambda: "still unread" in gateway.platforms[1].problem())
        discord.intercept = None
        wake.set()
        await until(lambda: "re: missed" in discord.texts and not gateway.platforms[1].problem())
        assert discord.identified == 1

    opened = intercept(discord, "/users/@me/channels POST", lambda: rate_limit(600))
    await discord.say("one")
    await discord.say("two", user=OTHER)
    async with running(access=access):
        await until(lambda: len(discord.sent) == 5)
    assert opened == []


@pytest.mark.parametrize("answer", [None, lambda: web.Response(status=404)], ids=["hang", "404"])
async def test_what_a_failed_backfill_left_is_read_after_a_restart(discord, running, wake, answer):
    intercept(discord, f"/{direct_channel(USER)}/messages GET", answer)
    await discord.say("missed")
    async with running():
        much_later = str(int(discord.history[-1]["id"]) + (600_000 << 22))
        assert await discord.ask("live", id=much_later) == "re: live"
    discord.intercept = None
    async with running():
        await until(lambda: discord.texts == ["re: live", "re: missed"])


def codeless(status):
    return lambda: reply({"message": "No", "code": 0}, status)


@pytest.mark.parametrize(
    ("call", "status"),
    [
        (f"/{direct_channel(USER)}/messages GET", 403),
        (f"/{direct_channel(USER)}/messages GET", 503),
        (f"/{CHANNEL}/messages GET", 403),
        ("/users/@me/channels POST", 403),
    ],
)
async def test_a_channel_that_always_fails_is_set_aside_and_can_be_retried(
    home, discord, running, clock, call, status
):
    intercept(discord, call, codeless(status))
    await discord.say(f"{MENTION} missed", in_guild=str(CHANNEL) in call)
    async with running() as gateway:
        await until(lambda: query(home, "SELECT queue FROM set_aside") == [("updates",)])
        clock.time += 301
        await until(lambda: not gateway.platforms[1]._relay.problem())
        assert not discord.sent
        discord.intercept = None
        await threadkeep("queue", "retry", "--all")
        await gateway.frontend.chores.poll()
        await until(lambda: discord.sent and not query(home, "SELECT * FROM set_aside"))
    assert discord.texts == ["re: missed"]


async def test_no_channel_is_set_aside_while_every_call_fails(home, discord, running, wake):
    await discord.say("missed")
    intercept(discord, f"/{direct_channel(USER)}/messages GET", codeless(403))
    async with running():
        calls = intercept(discord, "GET", codeless(403))
        wake.set()
        await until(lambda: len(calls) > 40)
        discord.intercept = None
        await until(lambda: discord.texts == ["re: missed"])
    assert query(home, "SELECT * FROM set_aside") == []


async def test_a_long_history_is_read_whole_with_roles_and_before_a_new_message(
    discord, running, monkeypatch
):
    monkeypatch.setattr("gateway.platforms.discord.backfill.MAX_LIVE_DELAY", 30)
    discord.members[7] = member(ROLE)
    await discord.say(f"{MENTION} first", user=7, in_guild=True)
    for _ in range(120):
        await discord.say("beep", in_guild=True, bot=True)
    await discord.say(f"{MENTION} I have left", user=8, in_guild=True)
    await discord.say(f"{MENTION} second", user=7, in_guild=True)
    async with running(access=BY_ROLE):
        await discord.say(f"{MENTION} third", in_guild=True)
        await until(lambda: len(discord.sent) == 3)
    assert discord.texts == ["re: first", "re: second", "re: third"]
    assert {message["channel"] for message in discord.sent} == {CHANNEL}


async def test_a_hanging_call_for_one_channel_delays_no_other(discord, running):
    starters = intercept(discord, f"/messages/{THREAD} GET", None)
    async with running():
        await discord.say(f"{MENTION} in a new thread", in_guild=THREAD)
        await until(lambda: starters)
        assert await discord.ask("hello") == "re: hello"


async def test_a_login_loop_is_named_until_a_session_lasts(discord, running, clock, monkeypatch):
    monkeypatch.setattr("gateway.platforms.discord.adapter.WATCHDOG_INTERVAL", 60)
    async with running() as gateway:
        platform = gateway.platforms[1]
        for logins in range(1, 4):
            assert not platform.problem()
            await discord.dispatch("READY", {"session_id": "s", "resume_gateway_url": ""})
            await until(lambda logins=logins: discord.identified > logins)
        assert await discord.ask("hello") == "re: hello"
        assert "login loop" in (await gateway.frontend.health.problems())["discord"]
        clock.time += STABLE_SECONDS
        await discord.ask("still here")
        assert not platform.problem()
