"""Budgets for a turn, a person and a day."""

import asyncio

import pytest

from tests.fakes.models import Say, call
from tests.fakes.server import until
from tests.support import configure, open_desk, prose, query

DEAR = Say("ok", prompt_tokens=60_000)  # $0.60 at the price below.


async def test_a_repeated_call_is_stopped_through_compactions_and_a_restart(home, model):
    model.window = 8_000
    config = configure(
        home, model, compression={"background": False}, limits={"repeated_calls": 10}
    )
    home.workspace(1).mkdir(parents=True)
    (home.workspace(1) / "a").write_text(prose(300))
    model.otherwise = again = call("read_file", path="a")
    model.script = [again] * 7 + [lambda seen: asyncio.Event().wait()]
    async with open_desk(config) as desk:
        await desk.post(f"go {prose(1_500)}")
        await until(lambda: len(model.turns) == 8)
    async with open_desk(config) as desk:
        await desk.host.idle()
        assert "kept repeating" in desk.sent[0] and desk.events
        assert query(
            home, "SELECT count(*) FROM messages WHERE role = 'tool' AND original_id IS NULL"
        ) == [(11,)]
        model.script = [again, "Read."]
        assert await desk.ask("once more") == "Read."


async def test_a_stopped_turns_steps_do_not_count_in_the_next_after_a_restart(home, model):
    def never(seen):
        return asyncio.Event().wait()

    config = configure(home, model, limits={"steps_per_turn": 5})
    steps = [call("session_search", query=f"thing{n}") for n in range(7)]
    model.script = [*steps[:4], never, never, *steps[4:], "Finished."]
    async with open_desk(config) as desk:
        await desk.post("a long task")
        await until(lambda: len(model.turns) == 5)
        await desk.ask("/stop")
        await desk.post("a short task")
        await until(lambda: len(model.turns) == 6)
    async with open_desk(config) as desk:
        await desk.host.idle()
    assert desk.sent == ["Finished."]


async def test_the_caps_hold_per_person_and_overall_until_midnight(home, model, clock):
    limits = {"unlisted_price": 10, "daily_dollars_per_person": 1, "daily_dollars": 1.5}
    config, model.otherwise = configure(home, model, limits=limits), DEAR
    async with open_desk(config, clock) as desk:
        assert [await desk.ask("hi") for _ in range(2)] == ["ok", "ok"]
    async with open_desk(config, clock) as desk:
        assert "Your budget of $1 a day is spent" in await desk.ask("hi", chat="b")
        assert await desk.ask("hi", sender="2") == "ok"
        assert "The bot's budget" in await desk.ask("hi", sender="3")
        await desk.ask("/new")
        assert len(model.requests) == 3
        clock.time += 86_400
        assert await desk.ask("hi") == "ok"


@pytest.mark.parametrize("provider", ["anthropic", "nous"])
async def test_a_cap_is_checked_inside_a_turn_also_for_a_model_with_no_list_price(
    home, model, provider
):
    route = {
        "provider": provider,
        "default": "claude-sonnet-5-5" if provider == "anthropic" else "unheard-of",
    }
    model.otherwise = Say(calls=[("list_files", {})], prompt_tokens=9_000)
    async with open_desk(
        configure(home, model, model_settings=route, limits={"daily_dollars": 0.01})
    ) as desk:
        assert "limits.daily_dollars" in await desk.ask("go")
    assert len(model.requests) == 1


async def test_a_person_who_writes_too_fast_is_told_once_and_loses_nothing(home, model, clock):
    async with open_desk(configure(home, model, limits={"messages_per_hour": 2}), clock) as desk:
        for text in ("one", "two", "three", "four", "/stop"):
            await desk.ask(text)
        assert await desk.ask("mine", sender="2") == "re: mine"
        clock.time += 1_800
        await desk.ask("five")
    assert [text[:9] for text in desk.sent] == [
        "re: one",
        "re: two",
        "That is m",
        "Nothing w",
        "re: mine",
        "re: five",
    ]
    assert "three" in model.turns[-1].text and "four" in model.turns[-1].text
