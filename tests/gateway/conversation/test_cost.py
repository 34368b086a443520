"""The cache is kept warm, and nothing is spent without a reason."""

import itertools

import pytest

from tests.fakes.models import Fail, call
from tests.support import configure, open_desk, prose, query


def claude(home, model, window=32_000, **sections):
    model.window = window
    return configure(home, model, "anthropic", **sections)


def ttl(seen):
    return seen.last.marker.get("ttl", "5m")


async def test_between_compactions_every_request_extends_the_last(home, model, clock):
    model.thinks, breaks = True, 0
    for _ in range(2):
        async with open_desk(claude(home, model, 16_000), clock) as desk:
            for n in range(30):
                await desk.post(f"quick {n}")
                await desk.ask(prose(300, n))
                clock.time += 60
        breaks += len(desk.events)
    pairs = list(itertools.pairwise(model.turns))
    assert (
        2
        <= sum(b.prefix[: len(a.prefix)] != a.prefix for a, b in pairs)
        == breaks
        <= len(pairs) // 10
    )
    assert all(a.prefix[:2] == b.prefix[:2] for a, b in pairs)


async def test_a_summary_is_read_from_the_warm_cache(home, model):
    model.thinks = True
    async with open_desk(claude(home, model)) as desk:
        await desk.compact_times(1)
    [summary] = model.summaries
    live = model.turns[
        sum(not s.is_for_facts for s in model.requests[: model.requests.index(summary)]) - 1
    ]
    assert summary.prefix[: len(live.prefix)] == live.prefix
    assert summary.cache_read == live.tokens and "up to and including" in summary.last.text
    assert model.refused == []


async def test_a_tool_call_in_place_of_that_summary_does_not_run(home, model):
    model.summary_script = [call("write_file", path="a", content="x")]
    async with open_desk(claude(home, model)) as desk:
        await desk.compact_times(1)
    assert ["<transcript>" in seen.last.text for seen in model.summaries] == [False, True]
    assert not (home.workspace(1) / "a").exists()


@pytest.mark.parametrize(("pause", "separate"), [(600, None), (0, "claude-haiku-5")])
async def test_a_cold_cache_or_another_model_gets_the_pruned_request(
    home, model, clock, pause, separate
):
    config = claude(home, model, 200_000, auxiliary={"compression": {"model": separate}})
    async with open_desk(config, clock) as desk:
        for n in range(20):
            await desk.ask(prose(200, n))
        clock.time += pause
        await desk.ask("/compress")
    assert ["<transcript>" in seen.last.text for seen in model.summaries] == [True]


async def test_the_lifetime_follows_the_chats_rhythm_also_across_a_restart(home, model, clock):
    async def chat(pause, turns):
        async with open_desk(claude(home, model, 200_000), clock) as desk:
            for n in range(turns):
                clock.time += pause
                await desk.ask(prose(300, n))
        return model.turns[-1]

    assert ttl(await chat(60, 6)) == "5m"
    assert ttl(await chat(720, 1)) == "5m"
    slow = await chat(720, 6)
    assert ttl(slow) == "1h" and slow.cache_read > 0.8 * slow.tokens
    assert ttl(await chat(86_400, 6)) == "5m"


async def test_a_lifetime_that_is_set_is_kept(home, model, clock):
    async with open_desk(claude(home, model, prompt_caching={"cache_ttl": "5m"}), clock) as desk:
        for n in range(8):
            clock.time += 720
            await desk.ask(prose(300, n))
    assert set(map(ttl, model.turns)) == {"5m"}


async def test_an_idle_week_costs_nothing_even_with_a_summary_owed(home, model, clock):
    model.summary = Fail(500)
    async with open_desk(claude(home, model, 16_000), clock) as desk:
        for n in range(16):
            await desk.ask(prose(500, n))
        calls = len(model.requests)
        clock.time += 7 * 86_400
        await desk.gateway.settle()
    async with open_desk(claude(home, model, 16_000), clock) as desk:
        await desk.gateway.settle()
    assert model.summaries and len(model.requests) == calls


async def test_usage_adds_up_every_call_that_the_server_answered(home, model):
    async with open_desk(claude(home, model, 16_000)) as desk:
        assert "No model has been called" in await desk.ask("/usage")
        await desk.compact_times(1)
        report = await desk.ask("/usage")
        await desk.ask("/new")
        assert "All sessions of this chat" in await desk.ask("/usage")
    asked = model.requests[:-1]  # The last looked for facts after /new.
    assert f"Tokens: {sum(seen.tokens for seen in asked):,} in" in report
    assert f"Cache hits: {sum(seen.cache_read for seen in asked):,} tokens" in report
    assert all(words in report for words in ("Cost: $0.", "Summaries: 1 call,", "Memory: "))
    assert query(home, "SELECT count(*) FROM usage") == [(len(model.requests),)]


async def test_a_model_with_no_list_price_is_not_said_to_be_free(home, model):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hello")
        assert "Cost: unknown" in await desk.ask("/usage")
