import gc
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from agent.providers.connections import close_connections
from agent.tokens import TOKENIZER, Tokenizer, estimate_tokens_rough
from agent.tools.sandbox import working_sandbox
from gateway.config.home import Home
from gateway.config.models import KEY_VARIABLES
from gateway.config.network import NETWORK_VARIABLES
from gateway.config.schema import VARIABLES
from gateway.runtime.streaks import STREAKS
from tests import missing_data
from tests.fakes.discord import FakeDiscord
from tests.fakes.models import FakeModel
from tests.fakes.server import FakeClock
from tests.fakes.telegram import FakeTelegram

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return (os.cpu_count() or 1) + 1  # One of them is usually waiting for the disk.


def pytest_collection_finish():
    gc.set_threshold(10_000)
    gc.freeze()  # The tests and all they import stay, so no collection need visit them.


def pytest_terminal_summary(terminalreporter):
    missing_data.write_summary(terminalreporter)


@pytest.fixture
def restored_environment():
    """Loading a home exports variables, which must not outlast the test."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def isolated(restored_environment, request, monkeypatch, tmp_path):
    """No test sees the developer's keys or home, and none reaches past loopback."""
    for name in (*KEY_VARIABLES, *VARIABLES):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("THREADKEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "tiktoken"))

    async def rough():
        return estimate_tokens_rough

    monkeypatch.setattr(TOKENIZER, "counter", rough)
    monkeypatch.setattr(STREAKS, "_streaks", {})
    if not request.node.get_closest_marker("embedded"):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name in (*NETWORK_VARIABLES, "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
async def real_tokenizer(isolated, monkeypatch):
    """The product counts with o200k_base instead of the estimate. This is its counting function."""
    cache = Path(os.environ["TIKTOKEN_CACHE_DIR"])
    cache.mkdir()
    shutil.copy(missing_data.require_vocabulary(), cache)
    tokenizer = Tokenizer()
    count = await tokenizer.counter()
    assert count is not estimate_tokens_rough, "the vocabulary did not load"
    monkeypatch.setattr(TOKENIZER, "counter", tokenizer.counter)
    monkeypatch.setattr(TOKENIZER, "count", count)
    return count


@pytest.fixture
def home(isolated):
    found = Home.find()
    found.create()
    return found


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def model(clock):
    async with FakeModel(clock=clock) as fake:
        yield fake
        await close_connections()


@pytest.fixture
async def telegram(request):
    missing_data.note_unchecked(
        request, "requests against Telegram's API", "telegram-bot-api-spec/api.json"
    )
    async with FakeTelegram() as fake:
        yield fake
    assert fake.refused == []


@pytest.fixture
async def discord(request):
    missing_data.note_unchecked(
        request, "requests against Discord's API", "discord-api-spec/openapi.json"
    )
    async with FakeDiscord() as fake:
        yield fake
    assert fake.refused == []


@pytest.fixture
async def sandbox(home):
    if not await working_sandbox(home.path):
        assert not os.environ.get("THREADKEEP_TEST_EVERYTHING"), "bubblewrap does not work"
        pytest.skip("bubblewrap does not work here")


@pytest.fixture
def no_sandbox(tmp_path, monkeypatch):
    """As in a container that forbids namespaces."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres import postgres_server

    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def either_database(request, isolated, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv(
            "THREADKEEP_DATABASE_URL", request.getfixturevalue("postgres").new_database()
        )


@pytest.fixture
def only_sqlite(either_database):
    if "THREADKEEP_DATABASE_URL" in os.environ:
        pytest.skip("this is about SQLite's own files")
