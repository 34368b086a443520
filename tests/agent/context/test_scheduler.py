"""The states that `CompactionScheduler` draws in its docstring, and the ways between them."""

import asyncio

import pytest

from agent.compaction import budget
from agent.context.drafts import Draft, fingerprint
from agent.context.edits import rewrite_view
from agent.context.scheduler import DraftState
from agent.events import Compacted
from agent.history.repair import INTERRUPTED, repair
from agent.messages import text_of
from tests.fakes.models import SUMMARY, Fail
from tests.support import (
    agent_for,
    assistant,
    converse,
    drafted,
    exchanges,
    prose,
    tool_round,
    user,
)


@pytest.fixture
async def agent(model, clock):
    """Its context is between 90% of the trigger and the trigger."""
    agent = await agent_for(model, exchanges(70), window=32_000, background=True, clock=clock)
    assert 14_400 <= agent.context.tokens < agent.context.budget.trigger == 16_000
    return agent


async def test_a_draft_is_written_then_waits_and_lands_at_the_trigger(model, agent):
    release = asyncio.Event()

    async def slowly(seen):
        await release.wait()
        return SUMMARY

    model.summary = slowly
    scheduler, transcript = agent.scheduler, agent.context.transcript
    assert await scheduler.state() is DraftState.IDLE
    await scheduler.look_ahead()
    assert await scheduler.state() is DraftState.WRITING
    release.set()
    await drafted(agent)
    assert await scheduler.before_call() is None and await scheduler.state() is DraftState.READY

    await transcript.append(user(f"meanwhile {prose(1_500)}"))
    assert isinstance(await scheduler.before_call(), Compacted)
    assert text_of(transcript.messages[-1]).startswith("meanwhile")
    assert await scheduler.state() is DraftState.IDLE and len(model.summaries) == 1


async def test_a_failed_draft_backs_off_and_is_then_tried_again(model, agent, clock):
    model.summary_script = [Fail(404)]
    await agent.scheduler.look_ahead()
    await drafted(agent)
    await agent.context.transcript.append(user("more"), assistant("ok"))
    await agent.scheduler.look_ahead()
    assert await agent.scheduler.state() is DraftState.BACKING_OFF
    assert not agent.scheduler.has_unsaved_draft

    clock.time += 30
    assert await agent.scheduler.state() is DraftState.IDLE
    await agent.scheduler.look_ahead()
    await drafted(agent)
    assert await agent.scheduler.state() is DraftState.READY and len(model.summaries) == 2


@pytest.mark.parametrize("finished", [True, False])
async def test_rewriting_the_view_discards_the_draft(agent, finished):
    await agent.scheduler.look_ahead()
    if finished:
        await drafted(agent)
    assert agent.scheduler.has_unsaved_draft
    await rewrite_view(agent.context, agent.context.transcript.messages[:])
    assert await agent.scheduler.state() is DraftState.IDLE
    assert not agent.scheduler.has_unsaved_draft


async def test_a_focus_gets_a_summary_of_its_own(model, agent):
    await agent.scheduler.look_ahead()
    await drafted(agent)
    assert isinstance(await agent.compact(focus="the boiler"), Compacted)
    assert ["the boiler" in seen.last.text for seen in model.summaries] == [False, True]


async def test_the_budget_is_computed_once_while_its_inputs_stay(model, monkeypatch):
    computed = []

    def counting(*args, **kwargs):
        computed.append(budget.compute_budget(*args, **kwargs))
        return computed[-1]

    for module in ("agent.context.context", "agent.context_compressor"):
        monkeypatch.setattr(f"{module}.compute_budget", counting)
    agent = await agent_for(model, exchanges(5))
    for text in ("one", "two", "three"):
        await converse(agent, text)
    assert computed == [agent.context.budget]


@pytest.mark.parametrize("stored", [1, 2], ids=["no result", "one result of two"])
async def test_a_draft_never_covers_an_open_call(model, agent, stored):
    transcript, calling = agent.context.transcript, tool_round("first", prose(1_500))
    await transcript.append(user("go"), *calling[:stored])
    assert not Draft(fingerprint(transcript.messages), Compacted([], 0, 0)).applies_to(
        transcript.messages
    )
    await agent.scheduler.write_ordered_draft()
    assert await agent.scheduler.state() is DraftState.READY
    assert await agent.compact_soon() is None

    await transcript.append(*calling[stored:])
    assert isinstance(await agent.prepare(), Compacted)
    assert list(map(text_of, transcript.messages[-3:])) == list(map(text_of, calling))
    assert INTERRUPTED not in str(transcript.messages) and len(model.summaries) == 1


async def test_the_list_is_made_valid_as_a_draft_lands(agent):
    transcript = agent.context.transcript
    await agent.scheduler.look_ahead()
    await drafted(agent)
    await transcript.append(tool_round("a result without a call")[1], user("go on"))
    assert isinstance(await agent.compact(), Compacted)
    assert repair(transcript.messages) == transcript.messages
