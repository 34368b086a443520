"""The installed command, as a user runs it."""

import json

import pytest

from gateway.cli.needs_local import needs_local
from tests.fakes import discord as fake_discord
from tests.fakes import telegram as fake_telegram
from tests.fakes.models import KEY
from tests.support import configure, daemon, threadkeep


async def test_piped_chat_prints_only_replies_and_remembers_across_runs(home, model):
    configure(home, model)
    model.script = ["Hi \x1b[2Jthere."]
    first = await threadkeep("chat", given="héllo\r\n\n/title Pipes\nlast line")
    assert (first.code, first.out) == (0, "Hi [2Jthere.\nTitle: Pipes\nre: last line\n")
    assert "Model: fake-model" in first.err
    assert (await threadkeep(given="again\n/quit\nunread\n")).out == "re: again\n"
    assert "héllo" in model.turns[-1].text


async def test_config_get_and_set(home):
    assert (await threadkeep("config", "set", "compression.in_place", "off")).code == 0
    assert (await threadkeep("config", "get", "compression.in_place")).out == "false\n"
    misspelt = await threadkeep("config", "set", "compression.treshold", "0.6")
    assert misspelt.code == 1 and "Did you mean `compression.threshold`?" in misspelt.err


@pytest.mark.parametrize(
    ("env", "told"), [("", "TELEGRAM_BOT_TOKEN"), ("TELEGRAM_BOT_TOKEN=1:a", "ANTHROPIC_API_KEY")]
)
async def test_the_daemon_says_what_it_needs(home, env, told):
    home.env_file.write_text(env)
    ran = await threadkeep("run")
    assert ran.code == 1 and told in ran.err and "Traceback" not in ran.err


async def test_refused_tokens_end_the_daemon_with_their_cures(home, model, telegram, discord):
    configure(home, model, telegram=telegram, discord=discord)
    home.env_file.write_text("TELEGRAM_BOT_TOKEN=1:wrong-token\nDISCORD_BOT_TOKEN=wrong-token")
    ran = await threadkeep("run")
    assert ran.code == 1 and "@BotFather" in ran.err and "Developer Portal" in ran.err
    assert "wrong-token" not in ran.err and "Traceback" not in ran.err


async def test_a_second_daemon_is_refused_and_a_terminal_chat_is_not(home, model, telegram):
    configure(home, model, telegram=telegram)
    async with daemon(home):
        await telegram.ask("up?")
        assert "Another `threadkeep run`" in (await threadkeep("run")).err
        assert (await threadkeep("chat", given="hi")).out == "re: hi\n"


async def test_setup_checks_each_answer_before_it_saves_it(home, model, telegram, discord):
    addresses = {"telegram": {"base_url": telegram.url}, "discord": {"base_url": discord.url}}
    home.config_file.write_text(
        json.dumps(addresses | {"model": {"provider": "anthropic", "base_url": model.url}})
    )
    home.env_file.write_text("# Mine.\nOTHER=1\n")
    answers = [
        *("", "a-wrong-key", "", "y", "", KEY, ""),
        *("1:a-wrong-token", "y", fake_telegram.TOKEN, "1001, 1002"),
        *(fake_discord.TOKEN, ""),
    ]
    ran = await threadkeep("setup", given="\n".join(answers) + "\n")
    assert ran.code == 0 and ran.out.count("✗") == 2 and ran.out.count("✓") == 3
    assert not any(secret in ran.out + ran.err for secret in (KEY, "a-wrong", fake_telegram.TOKEN))

    config = home.load()
    assert config.keys == {"ANTHROPIC_API_KEY": KEY} and KEY not in home.config_file.read_text()
    assert config.settings.telegram.allowed_users == ["1001", "1002"]
    assert config.settings.discord.token == fake_discord.TOKEN
    assert home.env_file.read_text().startswith("# Mine.\nOTHER=1\n")
    assert home.env_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("env", "text", "needed"),
    [
        ("", "", True),
        ("OPENAI_API_KEY=k", "", False),
        ("TELEGRAM_BOT_TOKEN=t", "", False),
        ("TELEGRAM_BOT_TOKEN=t", "model: {provider: local}", True),
    ],
)
def test_make_run_installs_the_local_extra_only_when_it_will_be_used(home, env, text, needed):
    home.env_file.write_text(env)
    home.config_file.write_text(text)
    assert needs_local() is needed
