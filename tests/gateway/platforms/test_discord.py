import asyncio

import pytest
import simcord

from gateway.commands.table import COMMANDS
from gateway.platforms.discord.adapter import Discord
from gateway.run import open_gateway
from tests.fakes.discord import BOT, CHANNEL, ROLE, THREAD, USER, direct_channel, member
from tests.fakes.models import SUMMARY, Say, call
from tests.fakes.server import until
from tests.support import configure, prose

MENTION = f"<@{BOT['id']}>"


async def test_direct_messages_and_mentions_are_answered_and_nothing_else(discord, running):
    async with running():
        await discord.say("chatter", in_guild=True)
        await discord.say(f"{MENTION} let me in", user=666, in_guild=True)
        await discord.say(f"{MENTION} beep", in_guild=True, bot=True)
        assert await discord.ask("hello") == "re: hello"
        assert await discord.ask(f"{MENTION} hi all", in_guild=True) == "re: hi all"
        assert await discord.ask(f"{MENTION} /title Us", in_guild=True) == "Title: Us"
    assert [m["channel"] for m in discord.sent] == [direct_channel(USER), CHANNEL, CHANNEL]
    assert discord.typing == [direct_channel(USER), CHANNEL]


async def test_a_long_reply_is_split_and_pings_nobody(model, discord, running):
    model.script = [reply := "@everyone " + "word " * 1_000 + "end"]
    async with running() as gateway:
        await discord.ask("go")
        await gateway.intake.idle()
    assert len(discord.sent) == 3 and "".join(discord.texts) == reply
    assert all(message["allowed_mentions"] == {"parse": []} for message in discord.sent)


async def test_a_send_that_arrived_despite_an_error_is_not_doubled(discord, running):
    discord.faults = [503]
    async with running():
        await discord.ask("one")
        await discord.ask("two")
    assert discord.texts == ["re: one", "re: two"]


async def test_what_was_sent_while_it_was_down_is_answered_once_even_in_new_chats(discord, running):
    async with running():
        await discord.ask(f"{MENTION} before", in_guild=True)
    await discord.say("first direct message")
    await discord.say("chatter", in_guild=True)
    await discord.say(f"{MENTION} missed", in_guild=True)
    async with running():
        await until(lambda: len(discord.sent) == 3)
        await discord.ask("after")
    assert sorted(discord.texts) == [
        "re: after",
        "re: before",
        "re: first direct message",
        "re: missed",
    ]


async def test_a_gap_in_the_connection_is_read_back(discord, running):
    async with running():
        await discord.hang_up(4009)
        assert await discord.ask("in the gap") == "re: in the gap"


async def test_when_discord_refuses_for_good_telegram_goes_on(discord, telegram, running, caplog):
    discord.close_with = 4014
    async with running():
        await until(lambda: "Message Content Intent" in caplog.text)
        assert await telegram.ask("hello") == "re: hello"


@pytest.mark.parametrize("may_listen", [True, False])
async def test_it_listens_if_it_has_the_intent_and_admits_by_role(
    model, discord, running, may_listen
):
    discord.may_listen = may_listen
    async with running(access={"discord": {"allowed_roles": f"<@&{ROLE}>"}}):
        await discord.say("lunch is at one", user=7, in_guild=True, member=member(ROLE))
        await discord.say("buy my coins", user=8, in_guild=True, member=member())
        await discord.ask(f"{MENTION} when?", user=7, in_guild=True, member=member(ROLE))
    [seen] = model.turns
    assert ("lunch is at one" in seen.text) == may_listen and "coins" not in seen.text


async def test_a_thread_is_its_own_conversation_and_opens_with_its_starter(model, discord, running):
    alert = {"title": "Disk full", "fields": [{"name": "host", "value": "db-2", "inline": False}]}
    async with running():
        await discord.say("", user=8, in_guild=True, bot=True, id=str(THREAD), embeds=[alert])
        await discord.ask(f"{MENTION} in the channel", in_guild=True)
        for text in ("explain this", "more"):
            await discord.ask(f"{MENTION} {text}", in_guild=THREAD)
    assert model.turns[-1].text.count("not a request>\nDisk full\nhost: db-2") == 1
    assert "in the channel" not in model.turns[-1].text and discord.sent[-1]["channel"] == THREAD


async def test_a_reply_streams_by_edits_and_files_go_both_ways(model, discord, running, brisk):
    model.script = [
        Say("@everyone one two", before_the_end=lambda: until(lambda: discord.sent)),
        call("send_file", path="notes.md"),
    ]
    async with running() as gateway:
        assert (await discord.ask("go")).endswith("…")
        await gateway.intake.idle()
        await until(lambda: discord.texts == ["@everyone one two"])
        await discord.say("", **discord.attach("notes.md", b"# Mine"))
        await until(lambda: discord.uploads)
    assert discord.uploads == [("notes.md", b"# Mine")] and "# Mine" in model.turns[1].last.text


@pytest.mark.parametrize("expired", [False, True])
async def test_a_slash_command_is_deferred_first_and_answered_later(
    model, discord, running, expired
):
    async def slowly(seen):
        assert discord.deferred
        discord.expired.update(discord.deferred if expired else [])
        return SUMMARY

    model.summary = slowly
    async with running():
        for n in range(14):
            await discord.ask(prose(200, n))
        token = await discord.interact(
            name="compress", options=[{"name": "focus", "type": 3, "value": "pipes"}]
        )
        await until(lambda: "Compacted from" in discord.texts[-1])
    assert discord.sent[-1].get("token") == (None if expired else token)
    assert [each["name"] for each in discord.commands] == list(
        COMMANDS
    ) and "pipes" in model.summaries[0].text


async def test_a_silent_gateway_is_unhealthy_and_is_replaced(discord, running, clock, monkeypatch):
    monkeypatch.setattr("gateway.platforms.discord.adapter.WATCHDOG_INTERVAL", 0.01)
    async with running() as gateway:
        await discord.ask("before")
        discord.frozen = True
        await discord.say("missed")
        clock.time += 100
        assert gateway.platforms[1].problem()
        await until(
            lambda: discord.texts[-1] == "re: missed" and not gateway.platforms[1].problem()
        )


async def test_a_conversation_under_simcord(home, model, clock):
    home.env_file.write_text("DISCORD_BOT_TOKEN=unused")
    config = configure(home, model)
    platform = Discord(config.settings.discord, clock)
    client = platform.client
    async with simcord.run(client) as world:
        guild = world.create_guild()
        channel, ada = (
            guild.create_text_channel("general"),
            guild.add_member(world.create_user("ada")),
        )
        config.settings.discord.allowed_users.append("@ada")
        async with open_gateway(config, [platform], print, clock=clock) as gateway:
            platform.logged_in.set()
            relay = asyncio.create_task(platform.relay(gateway.intake))
            await client.publish(gateway.intake.menu)
            model.script = ["| a | b |\n|-|-|\n| 1 | 2 |"]
            await ada.send(channel, f"{client.user.mention} a table, please")
            await until(lambda: channel.last_message.content.startswith("```"))
            titled = await ada.slash(channel, "title", text="Tables")
            await until(lambda: channel.last_message.content == "Title: Tables")
            assert titled.acknowledged
            await ada.send(channel, f"{client.user.mention} /export")
            await until(lambda: channel.last_message.attachments)
            relay.cancel()


async def test_it_uses_shards_when_discord_demands_them(discord, running):
    discord.needs_shards = True
    async with running():
        assert await discord.ask("hello") == "re: hello"
