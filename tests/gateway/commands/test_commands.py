import asyncio

import pytest

from gateway.commands.table import COMMANDS
from tests.fakes.models import SUMMARY, Fail, call
from tests.fakes.server import until
from tests.support import both_modes, configure, open_desk, prose, query

pytestmark = pytest.mark.usefixtures("either_database")


async def test_commands_reach_neither_the_model_nor_the_transcript(home, model):
    async with open_desk(configure(home, model)) as desk:
        listing = await desk.ask("/help")
        for name in COMMANDS:
            assert f"/{name}" in listing
            assert not (await desk.ask(f"/{name.upper()}")).startswith("⚠️ Something")
        assert "Did you mean /status?" in await desk.ask("/staus")
        assert model.requests == []
        assert await desk.ask("/etc/hosts is odd") == "re: /etc/hosts is odd"
    assert query(home, "SELECT count(*) FROM messages WHERE role = 'user'") == [(1,)]


async def test_new_is_announced_and_leaves_the_history_searchable(home, model):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("the gate code is 4471")
        assert "new session" in await desk.ask("/new")
        model.script = [call("session_search", query="gate code")]
        await desk.ask("what was it?")
    assert "4471" not in model.turns[-2].text and "4471" in model.turns[-1].last.text
    assert query(
        home, "SELECT end_reason FROM sessions ORDER BY compactions, end_reason IS NULL"
    ) == [("new",), (None,)]


async def test_status_and_title(home, model):
    async with open_desk(configure(home, model)) as desk:
        assert "no title" in await desk.ask("/title")
        assert "100 characters" in await desk.ask(f"/title {'x' * 101}")
        await desk.ask("/title  Robert'); DROP\nTABLE")
        await desk.ask("hi")
        status = await desk.ask("/status")
    assert all(
        words in status
        for words in ("Robert'); DROP TABLE", "fake-model", "at 100,000 tokens", "in 2 messages")
    )


async def test_compress_says_what_happened(home, model):
    async with open_desk(configure(home, model, compression={"enabled": False})) as desk:
        assert "Nothing to compact" in await desk.ask("/compress")
        for n in range(20):
            await desk.ask(prose(100, n))
        model.summary_script = [Fail(404)]
        assert "Nothing has changed" in await desk.ask("/compress")
        assert "Compacted from" in await desk.ask("/compress the boiler\nand pipes")
        assert "Compactions: 1" in await desk.ask("/status")
    assert "the boiler\nand pipes" in model.summaries[-1].last.text and len(desk.events) == 1


async def test_stop_interrupts_compress_and_nothing_changes(home, model):
    model.summary = lambda seen: asyncio.Event().wait()
    async with open_desk(configure(home, model)) as desk:
        for n in range(20):
            await desk.ask(prose(100, n))
        await desk.post("/compress")
        await until(lambda: model.summaries)
        assert await desk.ask("/stop") == "Stopped."
        assert "in 40 messages" in await desk.ask("/status")


async def test_a_switch_warns_recomputes_every_limit_and_holds_for_that_chat_only(home, model):
    model.windows = {"huge": 1_000_000, "small": 16_000, "tiny": 900}
    auxiliary = {"compression": {"model": "small", "allow_small_context": True}}
    config = configure(home, model, auxiliary=auxiliary)
    async with open_desk(config) as desk:
        assert any("compaction starts there instead of at 100,000" in line for line in desk.banner)
        switched = await desk.ask("/model huge")
        assert all(
            words in switched for words in ("1,000,000", "instead of at 500,000", "full price")
        )
        assert "too small" in await desk.ask("/model tiny")
        assert "OPENAI_API_KEY" in await desk.ask("/model openai:gpt-5.5")
    async with open_desk(config) as desk:
        await desk.ask("hi")
        await desk.ask("hi", chat="b")
        await desk.ask("/model default")
        await desk.ask("hi")
    assert [seen.body["model"] for seen in model.turns] == ["huge", "fake-model", "fake-model"]


async def test_a_switch_to_a_smaller_window_compacts_before_the_next_request(home, model):
    model.windows["small"] = 8_000
    async with open_desk(configure(home, model)) as desk:
        for n in range(20):
            await desk.ask(prose(1_000, n))
        await desk.ask("/model small")
        assert await desk.ask("hi") == "re: hi"
    assert model.refused == [] and len(desk.events) == 1


async def test_context_shows_a_bar_the_trigger_its_rule_and_the_summary(home, model):
    model.window, model.summary = 32_000, f"{SUMMARY}\nThe valve is blue."
    async with open_desk(configure(home, model)) as desk:
        assert "no summary yet" in await desk.ask("/context")
        await desk.compact_times(1)
        shown = await desk.ask("/context")
    bar, total, *lines = shown.splitlines()
    parts = [line.rpartition(" ")[2] for line in lines[: lines.index("")] if line[0] in "⬛🟧🟦🟨"]
    assert len(bar) == 21 and bar[10] == "┃" and "🟦" in bar
    assert abs(sum(map(number, parts)) - number(total.split()[0])) <= 3
    assert "at 16,000 tokens (rule: threshold)" in shown and "The valve is blue." in shown


def number(text):
    return int(text.replace(",", ""))


@both_modes
async def test_uncompress_brings_the_messages_back_and_keeps_what_came_since(home, model, in_place):
    model.window, model.thinks = 32_000, True
    config = configure(home, model, "anthropic", compression={"in_place": in_place})
    async with open_desk(config) as desk:
        assert "no compaction to undo" in await desk.ask("/uncompress")
        count = await desk.compact_times(1)
        await desk.ask("/pin Be brief.")
        await desk.ask("since")
        assert "is undone" in await desk.ask("/uncompress")
        assert "no compaction to undo" in await desk.ask("/uncompress")
    async with open_desk(config) as desk:
        await desk.ask("after")
        await desk.ask("again")
        seen = model.turns[-1].text
        assert (await desk.ask("/search mark5")).count("Ada: mark5") == 1
        await desk.compact_times(1)
    said = [*(f"]\nmark{n} {prose(500, n)}" for n in range(count)), "]\nsince", "]\nafter"]
    assert sorted(said, key=seen.index) == said and all(seen.count(each) == 1 for each in said)
    assert "CONTEXT COMPACTION" not in seen and "Be brief." in seen and model.refused == []


async def test_uncompress_changes_nothing_if_the_result_would_not_fit(home, model):
    model.window = 16_000
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hello")
        await desk.ask(prose(7_000))
        await desk.ask(prose(7_500))
        before = await desk.ask("/status")
        assert "Compactions: 1" in before and "Nothing has changed" in await desk.ask("/uncompress")
        assert await desk.ask("/status") == before


@both_modes
async def test_sessions_lists_each_lineage_once_and_resume_takes_one_up(home, model, in_place):
    model.window = 8_000
    async with open_desk(configure(home, model, compression={"in_place": in_place})) as desk:
        await desk.ask("/title Boiler")
        await desk.compact_times(2)
        last = model.turns[-1]
        await desk.ask("/new")
        await desk.ask("Plan a trip to Lisbon")
        first, second, _ = (await desk.ask("/sessions")).splitlines()
        assert first.startswith("1. Boiler") and second.startswith(
            "2. Plan a trip to Lisbon – 1 message,"
        )
        assert second.endswith("(current)") and "current session" in await desk.ask("/resume 2")
        assert "No session of this chat matches" in await desk.ask("/resume 7")
        assert "Back in: Boiler" in await desk.ask("/resume boiler")
        await desk.ask("where were we")
        assert model.turns[-1].prefix[: len(last.prefix)] == last.prefix
        assert "Plan a trip to Lisbon" in await desk.ask("/search lisbon")
