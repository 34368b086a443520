"""The loop's tool calls, its counting, and its recovery from refusals."""

import asyncio
import json

import pytest

from agent.context.options import AgentOptions
from agent.context.scheduler import ContextFull
from agent.events import Compacted, Said, TextDelta
from agent.loop import LoopAgent
from agent.providers.errors import ProviderError
from agent.tokens import estimate_messages_tokens_rough as estimate
from agent.tools.registry import Tool, ToolResult
from tests.fakes.models import Fail, Say, call
from tests.support import (
    ROUTES,
    agent_for,
    assistant,
    connect,
    converse,
    emit,
    exchanges,
    prose,
    user,
)

every_route = pytest.mark.parametrize("provider", ROUTES)


def compactions(answer):
    return [event for event in answer.events if isinstance(event, Compacted)]


@every_route
async def test_tools_run_and_the_reply_streams(model, provider):
    model.script = [
        Say("Looking.", [("emit", {"tokens": 3}), ("emit", {"tokens": 2})]),
        "All done here.",
    ]
    answer = await converse(await agent_for(model, provider=provider), "go")
    assert answer.text == "All done here."
    deltas = [event.text for event in answer.events if isinstance(event, TextDelta)]
    assert len(deltas) == 6 and "".join(deltas) == "Looking.All done here."
    assert model.turns[1].prefix[-2:] == [("result", prose(3)), ("result", prose(2))]


@every_route
async def test_a_task_goes_on_through_compactions_inside_its_tool_loop(model, provider):
    model.window, model.thinks = 16_000, True
    model.script = ["Hi.", *(call("emit", tokens=900, seed=n) for n in range(40)), "Finished."]
    agent = await agent_for(model, provider=provider)
    await converse(agent, "hello")
    answer = await converse(agent, "Run all forty steps.")
    assert answer.text == "Finished." and len(compactions(answer)) >= 3
    assert all(("user", "Run all forty steps.") in seen.prefix for seen in model.turns[1:])
    assert (await converse(agent, "thanks")).text == "re: thanks"
    assert model.refused == []
    assert not any("running low" in seen.text.lower() for seen in model.turns)


@every_route
@pytest.mark.parametrize("cut_off", [True, False])
async def test_a_half_received_call_never_runs_and_poisons_nothing(model, provider, cut_off):
    model.thinks = True
    model.script = [Say(calls=[("emit", '{"tokens": 3, "se')], cut_off=cut_off), "Sorry."]
    agent = await agent_for(model, provider=provider)
    assert (await converse(agent, "go")).text == "Sorry."
    assert model.turns[1].last.text.startswith("Error:")
    assert agent.context.transcript.messages[2]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert model.refused == []


async def test_mistakes_in_a_call_come_back_as_results(model):
    async def broken(arguments):
        raise KeyError("private detail")

    model.script = [Say(calls=[("nope", {}), ("emit", {"tokens": "many"}), ("broken", {})]), "Oh."]
    await converse(await agent_for(model, tools=[emit, Tool({"name": "broken"}, broken)]), "go")
    unknown, invalid, crashed = [block.text for block in model.turns[1].blocks[-3:]]
    assert (
        "There are: emit, broken" in unknown
        and "tokens: Input should be a valid integer" in invalid
    )
    assert "KeyError" in crashed and "private" not in crashed


@every_route
async def test_an_empty_or_cut_reply_is_explained_and_the_chat_goes_on(model, provider):
    model.thinks = True
    model.script = [
        *[Say("")] * 2,
        Say("One, two", cut_off=True),
        Say("Saved.", [("emit", {"tokens": 1})]),
        *[Say("")] * 2,
    ]
    agent = await agent_for(model, provider=provider)
    assert "empty reply" in (await converse(agent, "a")).text
    assert "output limit" in (await converse(agent, "b")).text
    answer = await converse(agent, "c")
    assert Said("Saved.") in answer.events and answer.text == ""
    assert (await converse(agent, "d")).text == "re: d"
    assert model.refused == []


async def test_a_turn_has_a_last_step(model):
    model.otherwise = lambda seen: call("emit", tokens=len(model.requests))
    agent = await agent_for(model, limits={"steps_per_turn": 5})
    assert "stopped after 5 steps" in (await converse(agent, "go")).text


async def test_neighbouring_calls_that_only_read_run_together_and_others_wait(model):
    both, order = asyncio.Barrier(2), []

    async def look(arguments):
        await both.wait()
        order.append("look")
        return ToolResult(arguments["at"])

    async def change(arguments):
        order.append("change")
        return ToolResult("changed")

    model.script = [Say(calls=[("look", {"at": "a"}), ("look", {"at": "b"}), ("change", {})])]
    tools = [Tool({"name": "look"}, look, read_only=True), Tool({"name": "change"}, change)]
    await converse(await agent_for(model, tools=tools), "go")
    assert order == ["look", "look", "change"]
    assert [block.text for block in model.turns[1].blocks[-3:]] == ["a", "b", "changed"]


async def test_size_is_reported_usage_plus_an_estimate_of_what_came_since(model):
    model.script = [Say("Hi.", prompt_tokens=5_000)]
    agent = await agent_for(model)
    await converse(agent, "hello")
    await agent.context.transcript.append(user(prose(400)))
    assert agent.context.tokens == 5_000 + estimate([assistant("Hi."), user(prose(400))])


async def test_large_signatures_do_not_bring_the_trigger_forward(model):
    model.otherwise = Say("Yes.", thinking="x" * 20_000)
    agent = await agent_for(model, provider="anthropic", window=16_000)
    for n in range(20):
        assert compactions(await converse(agent, f"question {n}")) == []


async def test_tools_and_system_prompt_are_part_of_the_budget(model):
    model.window = 16_000
    tools = [Tool({"name": f"t{n}", "description": prose(150, n)}, None) for n in range(30)]
    system = {"role": "system", "content": prose(3_750)}
    agent = await agent_for(model, exchanges(2, 5), tools=tools, system=system)
    assert agent.context.tokens > 8_500 and agent.context.budget.rule == "small window"
    for n in range(8):
        await converse(agent, prose(1_500, n))
    assert model.refused == [] and model.summaries


async def test_40_000_han_characters_fit_a_32_000_window_whatever_they_really_cost(model):
    model.window = 32_000
    agent = await agent_for(model, exchanges(2))
    answer = await converse(agent, "漢字" * 20_000)
    assert answer.text.startswith("re: 漢字") and "too long" in answer.notices[0]
    assert len(model.refused) <= 1


@pytest.mark.parametrize("provider", ["anthropic", "custom"])
async def test_an_overflow_with_a_stated_limit_compacts_and_corrects_the_window(model, provider):
    model.window = 16_000
    agent = await agent_for(model, exchanges(100), provider, window=200_000)
    answer = await converse(agent, "hello")
    assert answer.text == "re: hello" and len(compactions(answer)) == 1
    assert agent.context.budget.window == 16_000
    assert not any("Not Yet Summarised" in seen.text for seen in model.turns)


@pytest.mark.parametrize(
    "message", ["context_length_exceeded", "It exceeds the context window by 312 tokens"]
)
async def test_an_overflow_with_no_limit_shrinks_that_request_and_keeps_the_window(model, message):
    model.script = [Fail(400, {"error": {"message": message}})]
    agent = await agent_for(model, exchanges(30))
    assert (await converse(agent, "hello")).text == "re: hello"
    assert model.turns[1].tokens < 0.75 * model.turns[0].tokens
    assert agent.context.budget.window == 200_000


async def test_an_overflow_that_nothing_cures_ends_in_an_error(model):
    model.otherwise = Fail(400, {"error": {"message": "context_length_exceeded"}})
    with pytest.raises(ProviderError):
        await converse(await agent_for(model, exchanges(30)), "hello")
    assert len(model.turns) <= 7


async def test_with_compression_off_a_full_window_is_explained(model):
    agent = await agent_for(model, exchanges(60), window=16_000, enabled=False)
    assert (await converse(agent, "hello")).text == "re: hello"
    with pytest.raises(ContextFull, match="/compress"):
        await converse(agent, prose(3_000))
    assert model.summaries == []


async def test_a_server_that_silently_keeps_less_is_noticed(model):
    model.window, model.keeps_only = 131_072, 4_096
    agent, told = await agent_for(model), []
    for n in range(30):
        told += (await converse(agent, prose(300, n))).notices
    assert len(told) == 1 and "4,096" in told[0]
    assert agent.context.budget.window == 4_096
    assert all(seen.tokens <= 4_096 for seen in model.turns[18:])


def thinking_in(seen):
    return json.dumps(seen.body).count("Let me see.")


async def test_between_turns_a_compaction_strips_claudes_thinking_for_good(model):
    model.thinks = True
    agent = await agent_for(model, provider="anthropic", window=16_000)
    while not compactions(await converse(agent, prose(500))):
        assert thinking_in(model.turns[-1]) == len(model.turns) - 1
    await converse(agent, "next")
    assert [thinking_in(seen) for seen in model.turns[-2:]] == [0, 1]
    assert "thinking" not in model.turns[-1].body and model.refused == []


async def test_inside_a_tool_loop_the_api_is_asked_to_drop_mismatched_thinking_from_then_on(model):
    model.thinks = True
    model.script = [call("emit", tokens=1_500), "Done."]
    agent = await agent_for(model, exchanges(32), "anthropic", window=16_000)
    assert compactions(await converse(agent, "go"))
    await converse(agent, "next")
    assert ["thinking" in seen.body for seen in model.turns] == [False, True, True]
    assert thinking_in(model.turns[1]) == 1 and model.refused == []


async def test_refused_thinking_is_stripped_once_and_stays_stripped(model):
    model.thinks = True
    agent = await agent_for(model, provider="anthropic")
    await converse(agent, "one")
    with_other_tools = LoopAgent(agent.context.transcript, agent.context.options, [])
    assert (await converse(with_other_tools, "two")).text == "re: two"
    await converse(with_other_tools, "three")
    assert len(model.refused) == 1 and thinking_in(model.turns[-1]) == 1


async def test_a_stream_cut_before_its_signature_leaves_nothing_behind(model):
    model.script = [Say("Hi.", thinking="Half a thought", drop_after=5), "Hi."]
    agent = await agent_for(model, provider="anthropic")
    await converse(agent, "one")
    await converse(agent, "two")
    assert "Half" not in json.dumps(model.turns[-1].body) and model.refused == []


async def test_reasoning_goes_back_to_its_issuer_and_to_nobody_else(model):
    model.thinks = True
    agent = await agent_for(model)
    marks = {"anthropic": '"signature"', "openai": "sealed by", "custom": "reasoning_content"}
    for again in (False, True):
        for provider, mark in marks.items():
            model.script = [call("emit", tokens=2)]
            options = AgentOptions(connect(model, provider), agent.context.options.policy)
            await converse(LoopAgent(agent.context.transcript, options, [emit]), "go")
            sent = json.dumps(model.turns[-2].body)
            assert [m for m in marks.values() if m in sent] == ([mark] if again else [])
    assert '"phase": "final_answer"' in json.dumps(model.turns[-3].body)
    assert model.refused == []


async def test_reasoning_that_a_server_demands_back_survives_a_compaction(model):
    model.thinks = True
    agent = await agent_for(model, window=16_000)
    while not compactions(await converse(agent, prose(500))):
        pass
    replies = [m for m in model.turns[-1].body["messages"] if m["content"].startswith("re: ")]
    assert replies and all(m["reasoning_content"] == "Let me see." for m in replies)
