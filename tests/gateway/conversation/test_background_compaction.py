"""Summaries are prepared beside the conversation, and nobody waits for them."""

import asyncio

import pytest

from agent.events import Compacted
from gateway.conversation.hygiene import run_hygiene
from tests.fakes.models import SUMMARY, Fail, Say, call
from tests.fakes.server import until
from tests.support import (
    agent_for,
    both_modes,
    configure,
    converse,
    drafted,
    exchanges,
    open_desk,
    prose,
)


@pytest.fixture
def release(model):
    """The summariser answers once this is set."""
    event = asyncio.Event()

    async def slowly(seen):
        await event.wait()
        return f"{SUMMARY}\nFrom the slow summariser."

    model.window, model.summary = 32_000, slowly
    return event


async def chat_until(desk, condition):
    for n in range(100):
        if condition():
            return
        await desk.ask_at_once(f"mark{n} {prose(1_000, n)}")
    raise AssertionError("it never came to that")


async def test_a_summary_is_prepared_at_90_percent_and_committed_at_the_trigger(model):
    agent = await agent_for(model, exchanges(200), background=True)
    steps = []
    for size in (89_000, 90_000, 99_000, 100_000, None):
        model.script = [Say("ok", prompt_tokens=size)]
        answer = await converse(agent, "hello")
        await drafted(agent)
        steps.append((len(model.summaries), any(isinstance(e, Compacted) for e in answer.events)))
    assert steps == [(0, False), (1, False), (1, False), (1, False), (1, True)]


@both_modes
@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_messages_that_arrive_meanwhile_are_answered_and_follow_the_summary(
    home, model, release, in_place, provider
):
    model.thinks = True
    settings = {"compression": {"in_place": in_place}, "model_settings": {"context_length": 32_000}}
    async with open_desk(configure(home, model, provider, **settings)) as desk:
        await chat_until(desk, lambda: model.summaries)
        for word in ("one", "two", "three"):
            assert (await desk.ask_at_once(f"{word} {prose(900)}")).startswith(f"re: {word}")
        assert await desk.ask_at_once("hello", chat="b") == "re: hello"
        assert "being written" in await desk.ask_at_once("/context")
        release.set()
        assert "is ready" in [await desk.ask("/context") for _ in range(2)][1]
        await desk.ask("four")
    seen = model.turns[-1].text
    order = ["From the slow summariser.", "]\none ", "]\ntwo ", "]\nthree ", "]\nfour"]
    assert sorted(order, key=seen.index) == order and "## Active Task\nfour" in seen
    assert len(model.summaries) == len(desk.events) == 1 and model.refused == []


async def test_a_turn_that_cannot_fit_waits_for_the_summary(home, model, release):
    async with open_desk(configure(home, model)) as desk:
        await chat_until(desk, lambda: model.summaries)
        await desk.post(f"big {prose(15_000)}")
        await desk.post("hello", chat="b")
        await until(lambda: "re: hello" in desk.sent)
        assert not any(text.startswith("re: big") for text in desk.sent)
        release.set()
        await desk.host.idle()
    assert desk.sent[-1].startswith("re: big") and "slow summariser" in model.turns[-1].text
    assert model.refused == []


async def test_that_wait_has_an_end_and_then_the_digest_is_used(home, model, release, clock):
    config = configure(home, model, compression={"max_wait_seconds": 0})
    async with open_desk(config, clock) as desk:
        await chat_until(desk, lambda: desk.events)
        assert "took too long" in desk.sent[-2] and desk.sent[-1].startswith("re: mark")
        assert "Not Yet Summarised" in model.turns[-1].text
        release.set()
        clock.time += 60
        await desk.compact_times(1)
    assert "Not Yet Summarised" not in model.turns[-1].text and model.refused == []


async def test_a_failing_summariser_costs_no_message_while_the_chat_fits(home, model, clock):
    model.window, model.summary = 32_000, Fail(500)
    async with open_desk(configure(home, model), clock) as desk:
        for n in range(26):
            await desk.ask(f"mark{n} {prose(1_000, n)}")
            clock.time += 60
    assert all(f"mark{n} {prose(1_000, n)}" in model.turns[-1].text for n in range(26))
    assert model.summaries and desk.events == []


async def test_hygiene_starts_a_summary_and_commits_one_that_is_ready(model):
    agent = await agent_for(model, exchanges(85, 1_000), background=True, threshold=0.95)
    assert await run_hygiene(agent) is None
    await drafted(agent)
    asked = len(model.summaries)
    assert isinstance(await run_hygiene(agent), Compacted) and len(model.summaries) == asked


async def test_a_summary_lands_inside_a_tool_loop_and_no_step_is_repeated(model):
    model.window, model.thinks = 16_000, True
    agent = await agent_for(model, provider="anthropic", background=True)

    def step(n):
        async def act(seen):
            await drafted(agent)
            return call("emit", tokens=900, seed=n)

        return act

    model.script = [*map(step, range(30)), "Finished."]
    answer = await converse(agent, "Run all thirty steps.")
    assert answer.text == "Finished." and sum(isinstance(e, Compacted) for e in answer.events) >= 3
    assert [seen.last.text for seen in model.turns[1:]] == [prose(900, n) for n in range(30)]
    assert model.refused == []


@pytest.mark.parametrize("command", ["/new", "/model other"])
async def test_a_summary_is_dropped_with_the_context_that_it_was_for(home, model, release, command):
    model.windows["other"] = 200_000
    async with open_desk(configure(home, model)) as desk:
        await chat_until(desk, lambda: model.summaries)
        await desk.ask_at_once(command)
        release.set()
        for n in range(3):
            await desk.ask(prose(1_000, n))
    assert desk.events == [] and "slow summariser" not in model.turns[-1].text


async def test_stop_ends_the_turn_and_not_the_summary(home, model, release):
    async with open_desk(configure(home, model)) as desk:
        await chat_until(desk, lambda: model.summaries)
        model.script, turns = [lambda seen: asyncio.Event().wait()], len(model.turns)
        await desk.post("slow")
        await until(lambda: len(model.turns) > turns)
        assert await desk.ask_at_once("/stop") == "Stopped."
        release.set()
        await desk.compact_times(1)
    assert len(model.summaries) == 1
