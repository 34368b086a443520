"""The ChatGPT login."""

import asyncio
import json

import pytest

from agent.errors import ThreadkeepError
from agent.providers.chatgpt_login import ChatGptLogin
from agent.providers.device_code import log_in
from tests.support import open_desk, threadkeep


def expire(home):
    home.login_file.write_text(
        json.dumps(json.loads(home.login_file.read_text()) | {"expires_at": 0})
    )


async def test_a_new_user_is_told_to_log_in_does_so_and_chats(home, model, auth):
    route = {
        "provider": "openai-codex",
        "auth_url": auth.url,
        "base_url": f"{model.url}/backend-api/codex",
    }
    home.config_file.write_text(json.dumps({"model": route}))
    assert "Run `threadkeep login`" in (await threadkeep("chat", given="hi")).err
    ran = await threadkeep("login")
    assert f"{auth.url}/codex/device" in ran.out and "ABCD-1234" in ran.out
    assert auth.refresh_token not in ran.out + ran.err
    assert home.login_file.stat().st_mode & 0o777 == 0o600
    assert (await threadkeep("chat", given="hi")).out == "re: hi\n"
    assert model.turns[0].headers["session-id"] and model.refused == []


async def test_403_and_404_mean_pending_for_fifteen_minutes(home, auth, clock):
    login, auth.pending = ChatGptLogin(home.login_file, auth.url), [403, 404]
    await log_in(login, print, clock)
    assert clock.slept == [1, 1, 1] and login.read()["refresh_token"] == auth.refresh_token
    auth.pending, real_sleep = [403] * 20, clock.sleep
    clock.sleep = lambda seconds: real_sleep(60)
    with pytest.raises(ThreadkeepError, match="within 15 minutes"):
        await log_in(login, print, clock)
    assert len(auth.pending) == 5


@pytest.mark.parametrize("why", ["expired", "revoked"])
async def test_many_chats_at_once_share_one_refresh(home, model, auth, codex_route, why):
    async with open_desk(codex_route()) as desk:
        expire(home) if why == "expired" else model.keys.clear()
        await asyncio.gather(*(desk.ask("hi", chat=str(n)) for n in range(8)))
    assert desk.sent == ["re: hi"] * 8 and auth.refreshes == 1
    assert json.loads(home.login_file.read_text())["refresh_token"] == auth.refresh_token
    assert home.login_file.stat().st_mode & 0o777 == 0o600


async def test_a_login_that_has_ended_says_so_and_a_new_one_needs_no_restart(
    home, auth, codex_route, clock
):
    async with open_desk(codex_route()) as desk:
        expire(home)
        auth.refresh_token = "used elsewhere"
        for _ in range(2):
            assert "Run `threadkeep login`" in await desk.ask("hi")
        assert auth.refreshes == 1
        await log_in(ChatGptLogin(home.login_file, auth.url), print, clock)
        assert await desk.ask("hi") == "re: hi"


async def test_an_outage_of_the_login_server_costs_no_login(home, auth, codex_route):
    async with open_desk(codex_route()) as desk:
        expire(home)
        auth.down = True
        assert "Try again later" in await desk.ask("hi")
        auth.down = False
        assert await desk.ask("hi") == "re: hi"
