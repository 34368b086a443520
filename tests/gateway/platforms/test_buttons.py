"""Many buttons under one message."""

import json

import pytest

from gateway.platforms.base import Part
from gateway.platforms.buttons import ButtonLimits, lay_out
from tests.fakes import discord as fake_discord
from tests.fakes import telegram as fake_telegram
from tests.fakes.server import until

MANY = tuple((f"{n:02} {'m' * 57}", f"/title {n:02}{'é' * 27}x") for n in range(20))
APPROVAL = (("Approve", "/approve 1"), ("Deny", "/deny 1"))


@pytest.mark.parametrize("chat", [fake_telegram.USER, -100])
async def test_on_telegram_long_labels_get_a_row_each_and_a_press_is_the_command(
    telegram, running, chat
):
    async with running() as gateway:
        for buttons in (MANY, APPROVAL):
            await gateway.platforms[0].send(
                str(chat), Part("Choose", buttons=buttons, key=str(len(buttons)))
            )
        telegram.press(telegram.sent[0], MANY[-1][0])
        await until(lambda: len(telegram.sent) == 3)
    many, approval = (json.loads(m["reply_markup"])["inline_keyboard"] for m in telegram.sent[:2])
    assert list(map(len, many)) == [1] * 20 and list(map(len, approval)) == [2]
    assert telegram.texts[2] == MANY[-1][1].replace("/title", "Title:")
    assert telegram.sent[2]["chat_id"] == chat


@pytest.mark.parametrize("in_guild", [False, True])
async def test_on_discord_they_fit_five_rows_and_a_press_is_the_command(discord, running, in_guild):
    async with running() as gateway:
        for buttons in (MANY, APPROVAL):
            await gateway.platforms[1].send(
                str(fake_discord.CHANNEL), Part("Choose", buttons=buttons, key=str(len(buttons)))
            )
        many, approval = ([row["components"] for row in m["components"]] for m in discord.sent)
        await discord.interact(custom_id=many[-1][-1]["custom_id"], in_guild=in_guild)
        await until(lambda: len(discord.sent) == 3)
    assert list(map(len, many)) == [4] * 5 and list(map(len, approval)) == [2]
    assert discord.texts[2] == MANY[-1][1].replace("/title", "Title:")


def test_what_a_platform_would_refuse_is_shortened_or_left_out():
    limits = ButtonLimits(rows=1, columns=2, label_chars=4, command_bytes=3)
    buttons = [("longer", "/a"), ("again", "/a"), ("wide", "/éé"), (" ", "/b"), ("over", "/c")]
    assert lay_out(buttons, limits) == [[("lon…", "/a"), ("/b", "/b")]]
