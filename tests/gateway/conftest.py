from contextlib import asynccontextmanager

import pytest

from agent.clock import REAL_TIME
from agent.providers.chatgpt_login import ChatGptLogin
from agent.providers.device_code import log_in
from gateway.envelopes import Chat, Incoming
from gateway.platforms.discord.adapter import Discord
from gateway.platforms.telegram.adapter import Telegram
from gateway.store import inbox
from gateway.store.db.database import open_database
from tests.fakes.chatgpt_auth import FakeAuth
from tests.fakes.server import until
from tests.support import SYSTEM, configure, serving, transcript_store


@pytest.fixture
async def database(home):
    async with open_database(home.load().database) as opened:
        for chat in "ab":
            await inbox.accept(opened, Incoming(Chat("console", chat), chat, "", "", "", 0))
        yield opened


@pytest.fixture
def reopen(database, clock):
    def reopen(in_place=True, conversation=1):
        store = transcript_store(database, clock, compression={"in_place": in_place})
        return store.open(conversation, SYSTEM)

    return reopen


@pytest.fixture
async def auth(model):
    async with FakeAuth(model) as fake:
        yield fake


@pytest.fixture
async def codex_route(home, model, auth, clock, monkeypatch):
    """Settings for a ChatGPT plan. The fake is the proxy, so no request leaves loopback."""
    monkeypatch.setenv("HTTP_PROXY", model.url)
    await log_in(ChatGptLogin(home.login_file, auth.url), lambda line: None, clock)

    def settings(name="gpt-5.5", window=None, **compression):
        route = {"provider": "openai-codex", "default": name, "api_key": None, "auth_url": auth.url}
        route |= {"base_url": "http://chatgpt.com/backend-api/codex", "context_length": window}
        return configure(home, model, model_settings=route, compression=compression)

    return settings


@pytest.fixture
def running(request, home, model, telegram, clock):
    """The daemon in this process. It has Discord too if the test asks for that fake."""
    discord = request.getfixturevalue("discord") if "discord" in request.fixturenames else None
    clock.time = REAL_TIME.now() - 1  # Discord's message ids are times.

    @asynccontextmanager
    async def run(**sections):
        config = configure(home, model, telegram=telegram, discord=discord, **sections)
        platforms = [Telegram(config.settings.telegram, clock)]
        platforms += [Discord(config.settings.discord, clock)] if discord else []
        before = discord.identified if discord else 0
        async with serving(config, platforms, clock) as gateway:
            await until(lambda: not discord or discord.close_with or discord.identified > before)
            gateway.platforms = platforms
            yield gateway

    return run


@pytest.fixture
def brisk(monkeypatch):
    """Previews with next to no pauses."""
    for name in (
        "delivery.previews.FIRST_PREVIEW_DELAY",
        "platforms.discord.adapter.PREVIEW_PAUSE",
        "platforms.telegram.adapter.PRIVATE_PREVIEW_PAUSE",
        "platforms.telegram.adapter.GROUP_PREVIEW_PAUSE",
    ):
        monkeypatch.setattr(f"gateway.{name}", 0.005)
