"""Every failure of a send is an outage or a refusal, and costs only its own chat."""

import asyncio
from contextlib import aclosing

import pytest
from aiohttp import web

from agent.errors import ThreadkeepError
from gateway.config.platforms import DiscordSettings, TelegramSettings
from gateway.envelopes import Attachment
from gateway.platforms.base import Part, TryLater, Undeliverable
from gateway.platforms.discord.adapter import Discord
from gateway.platforms.telegram.adapter import Telegram
from gateway.runtime.tasks import background_tasks
from tests.fakes import discord as fake_discord
from tests.fakes import telegram as fake_telegram
from tests.fakes.server import until

SECRET = "my diagnosis"
PART = Part(SECRET, key="1")


class Rig:
    """An adapter and its fake, with a proxy between them."""

    def __init__(self, platform, fake):
        self.platform = platform
        self.fake = fake
        self.on_send = None  # A coroutine function that gives the proxy's answer to a send.
        self.on_other = None
        fake.intercept = self._intercept

    async def _intercept(self, call, fields=None):
        is_send = call == "sendMessage" if fields is not None else call.path.endswith("/messages")
        answer = self.on_send if is_send else self.on_other
        return await answer() if answer else None

    async def aclose(self):
        await self.platform.close()


def page(status):
    async def answer():
        return web.Response(status=status, text=f"<html>No: {SECRET}</html>")

    return answer


def open_telegram(fake, token=fake_telegram.TOKEN):
    return aclosing(Rig(Telegram(TelegramSettings(token=token, base_url=fake.url)), fake))


def open_discord(fake):
    return aclosing(
        Rig(Discord(DiscordSettings(token=fake_discord.TOKEN, base_url=fake.url)), fake)
    )


@pytest.fixture(params=["telegram", "discord"])
async def rig(request, telegram, discord):
    opening = open_telegram(telegram) if request.param == "telegram" else open_discord(discord)
    async with opening as rig:
        await rig.platform.identify()
        yield rig


async def failure_of(call):
    with pytest.raises((TryLater, Undeliverable)) as raised:
        await call
    assert SECRET not in str(raised.value)
    return TryLater if isinstance(raised.value, TryLater) else Undeliverable


async def test_a_status_for_sends_alone_is_a_refusal_unless_it_passes(rig, log):
    expected = dict.fromkeys([400, 401, 403, 404, 405, 413, 414, 422, 451], Undeliverable)
    expected |= dict.fromkeys([408, 429, 503, 520], TryLater)
    found = {}
    for status in expected:
        rig.on_send = page(status)
        found[status] = await failure_of(rig.platform.send("1", PART))
    assert found == expected and SECRET not in log()


async def test_a_proxy_that_answers_everything_alike_is_an_outage(rig, log):
    for status in (200, 400, 401, 403, 404, 413):
        rig.on_send = rig.on_other = page(status)
        assert await failure_of(rig.platform.send("1", PART)) is TryLater
    rig.on_send = rig.on_other = None
    await rig.platform.send("1", PART)
    assert rig.fake.texts == [SECRET] and SECRET not in log()


async def test_an_outage_that_ends_between_a_send_and_the_probe_is_no_refusal(rig):
    rig.on_send = rig.on_other = page(404)
    assert await failure_of(rig.platform.send("1", PART)) is TryLater
    rig.on_other = None
    assert await failure_of(rig.platform.send("1", PART)) is TryLater
    assert await failure_of(rig.platform.send("1", PART)) is Undeliverable


async def test_a_proxys_page_is_never_taken_for_a_bad_token(rig):
    for status in (401, 404):
        rig.on_other = page(status)
        with pytest.raises(TryLater) as raised:
            await rig.platform.identify()
        assert not isinstance(raised.value, ThreadkeepError)


async def test_hanging_sends_do_not_delay_another_chat(rig):
    hanging = []

    async def hang():
        hanging.append(None)
        await asyncio.Event().wait()

    rig.on_send = hang
    async with background_tasks(*(rig.platform.send(str(chat), PART) for chat in range(2, 26))):
        await until(lambda: len(hanging) == 24, 10)
        rig.on_send = None
        await rig.platform.typing("1")
        await rig.platform.send("1", PART)
    assert rig.fake.texts == [SECRET]


async def test_a_send_that_hangs_ends_and_can_be_repeated(rig, monkeypatch):
    rig.on_send = asyncio.Event().wait
    with monkeypatch.context() as hurry:
        hurry.setattr("gateway.platforms.outages.CALL_TIMEOUT", 0.05)
        with pytest.raises(TryLater, match="has not ended"):
            await rig.platform.send("1", PART)
    rig.on_send = None
    await rig.platform.send("1", PART)
    assert rig.fake.texts == [SECRET]


async def test_a_file_has_longer_than_a_text(rig, monkeypatch):
    monkeypatch.setattr("gateway.platforms.outages.CALL_TIMEOUT", 0)
    assert await rig.platform.send("1", Part("a.bin", data=bytes(600_000), key="1"))
    assert await failure_of(rig.platform.send("1", PART)) is TryLater


async def test_a_call_that_is_cancelled_in_discords_global_limit_blocks_no_later_one(
    discord, monkeypatch, log
):
    async def limit():
        body = {"message": "You are being rate limited.", "retry_after": 20, "global": True}
        return fake_discord.reply(body, 429, Via="1.1 google")

    monkeypatch.setattr("gateway.platforms.discord.client.MAX_PAUSE", 0.05)
    async with open_discord(discord) as rig:
        await rig.platform.identify()
        rig.on_other = limit
        async with background_tasks(rig.platform.typing("2")):
            await until(lambda: "Global rate limit" in log())
        await rig.platform.send("1", PART)
    assert discord.texts == [SECRET]


async def test_what_telegram_quotes_in_a_refusal_is_left_out(telegram):
    reason = f"Bad Request: entity URL 'http://{SECRET}' is invalid: can't find its host"
    telegram.faults["sendMessage"] = [fake_telegram.Refusal(400, reason)]
    async with open_telegram(telegram) as rig:
        with pytest.raises(Undeliverable, match="url … is invalid: can't find its host"):
            await rig.platform.send("1", PART)


async def test_hanging_downloads_delay_no_reply_and_no_other_download(telegram):
    hanging = []

    async def hang():
        hanging.append(None)
        await asyncio.Event().wait()

    telegram.files = {"slow": hang, "quick": b"here"}
    async with open_telegram(telegram) as rig:
        slow = [rig.platform.download(Attachment("file", "a", "slow")) for _ in range(20)]
        async with background_tasks(*slow):
            await until(lambda: len(hanging) == 20, 10)
            await rig.platform.send("1", PART)
            assert await rig.platform.download(Attachment("file", "a", "quick")) == b"here"


async def test_text_that_cannot_be_encoded_is_refused(telegram):
    async with open_telegram(telegram) as rig:
        assert await failure_of(rig.platform.send("1", Part(f"{SECRET}\ud800"))) is Undeliverable


async def test_a_send_has_arrived_though_the_library_cannot_parse_the_answer(telegram):
    async def answer():
        sent = {"message_id": 7, "reply_to_message": {"photo": 1}}
        return web.json_response({"ok": True, "result": sent})

    async with open_telegram(telegram) as rig:
        rig.on_send = answer
        assert await rig.platform.send("1", PART) == "7"


@pytest.mark.parametrize(("token", "is_bad"), [("no-token", True), (fake_telegram.TOKEN, False)])
async def test_telegrams_own_404_condemns_only_a_malformed_token(telegram, token, is_bad):
    async def answer():
        return web.json_response(fake_telegram.Refusal(404, "Not Found").body, status=404)

    async with open_telegram(telegram, token) as rig:
        rig.on_other = answer
        with pytest.raises(TryLater) as raised:
            await rig.platform.identify()
    assert isinstance(raised.value, ThreadkeepError) == is_bad


async def test_discords_own_codes_need_no_probe(discord):
    expected = {(403, 50007): Undeliverable, (404, 10003): Undeliverable, (400, 40003): TryLater}
    async with open_discord(discord) as rig:
        await rig.platform.identify()
        rig.on_other = page(503)
        for (status, code), kind in expected.items():

            async def answer(status=status, code=code):
                return fake_discord.reply({"message": "No", "code": code}, status)

            rig.on_send = answer
            assert await failure_of(rig.platform.send("1", PART)) is kind


async def test_a_send_on_a_connection_that_is_being_replaced_waits(discord):
    async with open_discord(discord) as rig:
        await rig.platform.identify()
        await rig.platform.client.http.close()
        assert await failure_of(rig.platform.send("1", PART)) is TryLater
