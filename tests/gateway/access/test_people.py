"""Roles, pairing, linking and erasing, over both platforms."""

import re

import pytest

from tests.fakes.models import call
from tests.fakes.server import until
from tests.fakes.telegram import USER
from tests.support import prose, query, threadkeep

GROUP, STRANGER = -100, 666


def code_in(text):
    return re.search(r"\b[A-Z2-9]{8}\b", text)[0]


async def test_a_stranger_gets_one_code_and_is_in_once_an_owner_approves(
    home, model, telegram, running, caplog
):
    async with running(access={"telegram": {"owners": [1], "allowed_users": [USER]}}) as gateway:
        code = code_in(await telegram.ask("let me in", user=STRANGER))
        for text in ("please", "/help", f"/pair {code}"):
            telegram.say(text, user=STRANGER)
        telegram.say("@keep_bot hi", user=STRANGER, chat=GROUP)
        assert "Only an owner" in await telegram.ask(f"/pair {code}")
        assert (
            model.requests == []
            and "user 666" in caplog.text
            and await gateway.services.gate.claim_code() is None
        )
        assert code in await telegram.ask("/pair", user=1)
        telegram.say(f"/pair {code[:4].lower()}-{code[4:]}", user=1)
        await until(lambda: len(telegram.sent) == 5)
        assert await telegram.ask("hello", user=STRANGER) == "re: hello"
        await telegram.ask(f"/unpair {STRANGER}", user=1)
        telegram.say("still here?", user=STRANGER)
        await telegram.ask("/start")
    assert len(model.requests) == 1


async def test_codes_expire_and_the_command_line_approves_too(telegram, running, clock):
    async with running():
        clock.time -= 3_601
        old = code_in(await telegram.ask("hi", user=STRANGER))
        assert "expired" in (await threadkeep("pairing", "approve", old)).err
        clock.time += 3_601
        new = code_in(await telegram.ask("hi", user=STRANGER))
        assert new in (await threadkeep("pairing")).out
        assert "is in" in (await threadkeep("pairing", "approve", new)).out
        telegram.say("hello", user=STRANGER)
        await until(lambda: "re: hello" in telegram.texts)


async def test_with_pairing_off_and_empty_lists_nobody_gets_in(home, telegram, running):
    async with running(access={"telegram": {"allowed_users": [], "pairing": False}}):
        telegram.say("hello")
        await until(lambda: not telegram.pending)
    assert telegram.sent == query(home, "SELECT * FROM inbox") == []


async def test_the_claim_code_makes_one_owner_and_guessing_is_limited(telegram, running):
    async with running(access={"telegram": {"pairing": False}}) as gateway:
        code = await gateway.services.gate.claim_code()
        for guess in [*(f"AAAAAAA{n}" for n in range(2, 8)), code]:
            telegram.say(f"/claim {guess}", user=STRANGER)
        assert "You are the owner" in await telegram.ask(f"/claim {code}", user=7)
        assert "unknown, used or expired" in await telegram.ask(f"/claim {code}")
        assert (
            "Waiting:" in await telegram.ask("/pair", user=7)
            and await gateway.services.gate.claim_code() is None
        )
    assert STRANGER not in [message["chat_id"] for message in telegram.sent]


@pytest.mark.parametrize("written", ["@Ada_L", "ada_l", "https://t.me/ada_l", "1, @ada_l"])
async def test_a_username_counts_for_whoever_first_came_with_it(telegram, running, written):
    async with running(access={"telegram": {"allowed_users": written}}):
        assert await telegram.ask("hi", user=7, who={"username": "ada_L"}) == "re: hi"
        assert "do not know you" in await telegram.ask("hi", user=8, who={"username": "ada_l"})


async def test_link_makes_one_conversation_that_no_group_sees(
    home, model, telegram, discord, running
):
    async with running(access={"discord": {"allowed_users": [5]}}):
        await telegram.ask("the gate code is 4471")
        assert "in private" in await telegram.ask("/link", chat=GROUP)
        code = code_in(await telegram.ask("/link"))
        assert "Linked" in await discord.ask(f"/link {code}")
        await discord.ask("from Discord")
        assert "4471" in model.turns[-1].text
        assert "unknown, used or expired" in await discord.ask(f"/link {code}", user=5)

        await threadkeep("chat", given="the shed code is 9902\n/pin Be brief.")
        code = code_in(await telegram.ask("/link"))
        assert "Linked" in (await threadkeep("chat", given=f"/link {code}\nfrom the terminal")).out
        await telegram.ask("back on Telegram")
        assert all(
            words in model.turns[-1].text
            for words in ("from Discord", "from the terminal", "Be brief.")
        )
        assert "9902" in await discord.ask("/search shed")

        model.script = [call("session_search", query="code")]
        await telegram.ask("@keep_bot what are the codes?", chat=GROUP)
        assert not re.search("4471|9902", model.turns[-1].text)


async def test_export_and_then_erase_leave_no_trace_of_a_person(home, model, telegram, running):
    model.window, model.otherwise = 8_000, "ok"
    model.facts = "## New Facts\n- Ada likes zorblatt."
    model.script = [call("write_file", path="n", content="zorblatt")]
    async with running(
        access={"telegram": {"allowed_users": [USER, 7]}}, compression={"background": False}
    ) as gateway:
        for chat, opening in [(None, ""), (GROUP, "@keep_bot ")]:
            for n in range(10):
                await telegram.ask(f"{opening}zorblatt {prose(500, n)}", chat=chat)
        await telegram.ask(
            "@keep_bot lunch is at one", chat=GROUP, user=7, who={"first_name": "Bo"}
        )
        telegram.say("/export")
        await until(lambda: telegram.documents)
        await gateway.services.facts.idle()
        code = code_in(await telegram.ask("/erase"))
        assert "To go ahead" in await telegram.ask(f"/erase {code}", user=7)
        assert "Erased" in await telegram.ask(f"/erase {code_in(await telegram.ask('/erase yes'))}")
        await gateway.intake.idle()
        files = [file for file in home.path.rglob("*") if file.is_file()]
        assert [file for file in files if b"zorblatt" in file.read_bytes()] == []

        assert await telegram.ask("hello") == "ok" and len(model.turns[-1].blocks) == 3
        model.facts = ""
        await telegram.ask("/compress", chat=GROUP, user=7)
        await telegram.ask("@keep_bot when?", chat=GROUP, user=7)
    assert "lunch is at one" in model.turns[-1].text and "zorblatt" not in model.turns[-1].text
    assert telegram.documents[0][1].count(b"zorblatt") == 11 and model.refused == []
