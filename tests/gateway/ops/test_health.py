"""`/healthz`, `/metrics` and the log."""

import asyncio
import json
import logging

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.runtime import metrics
from gateway.runtime.logs import start_logging
from tests.fakes.models import KEY, Fail
from tests.fakes.server import until
from tests.fakes.telegram import TOKEN, USER, Refusal
from tests.support import configure, free_port, open_desk, query


@pytest.fixture
async def pages():
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{free_port()}") as client:
        client.settings = {"listen": client.base_url.netloc.decode()}
        yield client


async def test_health_turns_red_when_polling_stalls_and_green_again(
    telegram, running, clock, pages
):
    async with running(health=pages.settings):
        await telegram.ask("hello")
        assert (await pages.get("/healthz")).json() == {"status": "ok", "problems": {}}
        clock.time += 61
        red = await pages.get("/healthz")
        assert (red.status_code, red.json()["problems"]) == (
            503,
            {"telegram": "polling has stalled"},
        )
        await telegram.ask("hello")
        assert (await pages.get("/healthz")).status_code == 200
        assert (await pages.get("/other")).status_code == 404


async def samples(pages):
    families = text_string_to_metric_families((await pages.get("/metrics")).text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


async def problems(pages):
    return (await pages.get("/healthz")).json()["problems"]


async def test_health_names_a_chat_whose_reply_has_waited_too_long(home, telegram, running, pages):
    released = asyncio.Event()

    async def hold():
        await released.wait()
        return Refusal(502, "Bad Gateway")

    telegram.faults["sendMessage"] = [hold]
    async with running(health=pages.settings):
        telegram.say("hello")
        await until(lambda: not telegram.faults["sendMessage"])
        assert await problems(pages) == {}
        query(home, "UPDATE outbox SET queued_at = queued_at - 400")
        assert "to be sent" in (await problems(pages))[f"chat telegram:{USER}"]
        assert (await samples(pages))["threadkeep_queue_age_seconds", "outbox"] >= 400
        released.set()
        await until(lambda: query(home, "SELECT id FROM outbox") == [])
        assert await problems(pages) == {}


async def test_a_long_turn_is_stuck_only_if_it_gets_no_further_and_awaits_nobody(
    home, model, telegram, running, pages
):
    model.script = [lambda seen: asyncio.Event().wait()]
    async with running(health=pages.settings):
        telegram.say("hello")
        await until(lambda: model.turns)
        query(home, "UPDATE inbox SET queued_at = queued_at - 400")
        assert await problems(pages) == {}
        query(home, "UPDATE messages SET created_at = created_at - 400")
        assert "for its answer" in (await problems(pages))[f"chat telegram:{USER}"]
        query(home, "INSERT INTO approvals VALUES ('', 1, '', '', '', '', NULL, 1e12)")
        assert await problems(pages) == {}


async def test_the_pages_answer_while_the_database_does_not(telegram, running, pages, monkeypatch):
    monkeypatch.setattr("gateway.ops.health._CHECK_TIMEOUT", 0.01)
    async with running(health=pages.settings) as gateway:
        await until(lambda: telegram.poller)
        monkeypatch.setattr(gateway.services.database, "read", lambda _: asyncio.Event().wait())
        assert "no answer" in (await problems(pages))["database"]
        assert (await samples(pages))["threadkeep_healthy",] == 0


async def test_a_stall_of_the_event_loop_shows_in_the_metrics(
    telegram, running, pages, clock, monkeypatch
):
    monkeypatch.setattr("gateway.runtime.loop_lag.time", clock)
    async with running(health=pages.settings):
        await until(lambda: telegram.poller)
        clock.time += 5
        await until(lambda: metrics.LOOP_LAG.collect()[0].samples[0].value)
        assert (await samples(pages))["threadkeep_event_loop_lag_seconds",] == pytest.approx(4.9)


async def test_prometheus_can_read_the_metrics(telegram, running, pages):
    async with running(health=pages.settings) as gateway:
        await until(lambda: telegram.poller)
        before = await samples(pages)
        await telegram.ask("hello")
        await gateway.intake.idle()
        after = await samples(pages)
    for key in [("threadkeep_messages_total", "telegram"), ("threadkeep_turns_total", "done")]:
        assert after[key] == before.get(key, 0) + 1
    assert (after["threadkeep_healthy",], after["threadkeep_unsent_replies",]) == (1, 0)


async def test_a_port_that_is_taken_costs_only_the_pages(telegram, running, caplog):
    async with running(health={"listen": telegram.url.removeprefix("http://")}):
        assert await telegram.ask("hello") == "re: hello"
    assert "Change `health.listen`" in caplog.text


async def test_the_log_is_json_without_secrets_or_peoples_words(
    telegram, running, capsys, monkeypatch
):
    async def bug(agent):
        int(agent.context.transcript.messages[-1]["content"])

    root = logging.getLogger()
    monkeypatch.setattr(root, "handlers", [])
    monkeypatch.setattr(root, "level", root.level)
    start_logging(logging.INFO, "json")
    async with running():
        await telegram.ask("my diagnosis")
        monkeypatch.setattr("gateway.conversation.turn.run_hygiene", bug)
        await telegram.ask("my diagnosis")
        logging.getLogger("any.library").warning("GET /bot%s with %s", TOKEN, KEY)
    written = capsys.readouterr().err
    entries = list(map(json.loads, written.splitlines()))
    assert all({"time", "level", "logger", "message"} <= set(entry) for entry in entries)
    assert any("ValueError" in entry.get("error", "") for entry in entries)
    assert not any(private in written for private in ("diagnosis", TOKEN, KEY))


@pytest.mark.parametrize("status", [400, 503])
async def test_a_models_error_that_quotes_a_message_is_neither_logged_nor_stored(
    home, model, capsys, monkeypatch, status
):
    quoting = Fail(status, {"error": {"message": "Invalid input: 'my diagnosis'"}})
    model.otherwise = quoting
    model.facts = lambda seen: quoting if "diagnosis" in seen.text else "## New Facts"
    root = logging.getLogger()
    monkeypatch.setattr(root, "handlers", [])
    monkeypatch.setattr(root, "level", root.level)
    start_logging(logging.INFO, "json")
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("my diagnosis")
        await desk.ask("/new")
    written = capsys.readouterr().err
    assert f"status {status}" in written and "diagnosis" not in written
    assert "diagnosis" not in repr(query(home, "SELECT * FROM set_aside"))
