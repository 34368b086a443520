import pytest

from agent.events import Compacted
from gateway.conversation.hygiene import run_hygiene
from tests.fakes.models import Fail, Say
from tests.support import agent_for, configure, converse, exchanges, open_desk, prose, user


async def reported(model, tokens, history=None, **policy):
    model.script = [Say("ok", prompt_tokens=tokens)]
    agent = await agent_for(model, exchanges(200) if history is None else history, **policy)
    await converse(agent, "hello")
    return agent


async def test_it_fires_at_85_percent_of_reported_size_plus_what_was_stored_since(model):
    agent = await reported(model, 169_000)
    assert await run_hygiene(agent) is None
    await agent.context.transcript.append(user(prose(1_000)))
    assert isinstance(await run_hygiene(agent), Compacted)


@pytest.mark.parametrize(("count", "fires"), [(83, False), (85, True)])
async def test_with_nothing_reported_the_estimate_decides(model, count, fires):
    agent = await agent_for(model, exchanges(count, 1_000))
    assert isinstance(await run_hygiene(agent), Compacted) is fires


async def test_it_needs_compression_on_and_four_messages(model):
    assert await run_hygiene(await reported(model, 175_000, enabled=False)) is None
    short = await reported(model, 175_000, history=[user("one")])
    assert await run_hygiene(short) is None
    await short.context.transcript.append(user("four"))
    assert await run_hygiene(short) is not None


@pytest.mark.parametrize("threshold", [0.5, 0.85, 0.9, 1.0])
@pytest.mark.parametrize("works", [True, False])
async def test_one_crossing_makes_one_compaction(home, model, threshold, works):
    model.window = 32_000
    async with open_desk(configure(home, model, compression={"threshold": threshold})) as desk:
        for n in range(12):
            await desk.ask(prose(1_000, n))
        model.script = [Say("ok", prompt_tokens=27_500)]
        model.summary = model.summary if works else Fail(404)
        await desk.ask("now it is large")
        assert desk.events == []
        assert await desk.ask("and now?") == "re: and now?"
    assert len(desk.events) == works and (works or len(model.summaries) == 1)
