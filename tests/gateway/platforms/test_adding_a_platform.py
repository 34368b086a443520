"""The example in docs/adding-a-platform.md, with nothing but its adapter and its row."""

import sys

import pytest

from gateway.access.gate import Gate
from gateway.config.platforms import PLATFORMS
from gateway.config.schema import Settings
from gateway.envelopes import Chat, Incoming
from gateway.platforms import build_adapters
from tests.fakes.checkout import Checkout, python_listings
from tests.fakes.server import until
from tests.support import configure, daemon, execute, threadkeep


@pytest.fixture
def folder(tmp_path, monkeypatch):
    adapter, row, _ = python_listings("adding-a-platform.md")
    checkout = Checkout(tmp_path / "checkout", monkeypatch)
    (checkout.path / "gateway/platforms/folder.py").write_text(adapter, encoding="utf-8")
    checkout.add_row("gateway/config/platforms.py", "PLATFORMS", row)
    (tmp_path / "chat/in").mkdir(parents=True)
    return tmp_path / "chat"


async def ask(folder, user, text):
    def replies():
        return [file.read_text() for file in folder.glob(f"out/{user}-*")]

    (folder / "new").write_text(text)
    (folder / "new").rename(folder / f"in/{user}.txt")
    await until(lambda: any(replies()))
    return replies()


async def test_the_daemon_answers_its_allowed_user_and_no_stranger(
    home, model, folder, monkeypatch
):
    configure(home, model)
    monkeypatch.setenv("FOLDER_BOT_TOKEN", str(folder))
    monkeypatch.setenv("FOLDER_ALLOWED_USERS", "7")
    async with daemon(home):
        [refusal] = await ask(folder, 8, "Let me in")
        assert await ask(folder, 7, "Hello") == ["re: Hello"]
    assert refusal.startswith("I do not know you yet") and len(model.turns) == 1
    assert "This bot has no owner" in (home.path / "daemon.log").read_text()


async def test_setup_doctor_and_the_settings_know_it(home, model, folder):
    configure(home, model)
    keep_the_model = [""] * 4
    skip_the_others = ["" for name in PLATFORMS if name != "folder"]
    answers = [*keep_the_model, *skip_the_others, str(folder), "7"]
    ran = await threadkeep("setup", given="\n".join(answers) + "\n")
    assert "Folder bot token, from you" in ran.out and "`threadkeep run`" in ran.out
    assert home.read_env() == {"FOLDER_BOT_TOKEN": str(folder), "FOLDER_ALLOWED_USERS": "7"}
    assert "✓ Folder token: folder" in (await threadkeep("doctor")).out
    assert (await threadkeep("config", "get", "folder.allowed_users")).out == '["7"]\n'


async def test_a_platform_without_a_row_is_closed_and_the_console_is_an_owner(database, clock):
    gate = Gate(Settings(), database, clock)
    unlisted = Incoming(Chat("unlisted", "7"), "key", "7", "Ada", "Hello", clock.now())
    assert not await gate.admits(unlisted) and await gate.role(unlisted) is None
    assert not await gate.turn_away(unlisted)
    console = Incoming(Chat("console", "terminal"), "key", "", "", "Hello", clock.now())
    assert await gate.admits(console) and await gate.role(console) == "owner"


async def test_only_the_adapter_of_a_platform_with_a_token_is_imported():
    script = """
import sys
from gateway.config.schema import Settings
from gateway.platforms import build_adapters
build_adapters(Settings(telegram={"token": "1:a"}))
print("telegram" in sys.modules, "discord" in sys.modules)
"""
    assert (await execute(sys.executable, "-c", script)).out == "True False\n"


@pytest.mark.parametrize("name", PLATFORMS)
async def test_an_adapter_has_the_name_of_its_row(name):
    [platform] = build_adapters(Settings(**{name: {"token": "1:a"}}))
    assert platform.name == name
