"""What holds for every engine: our two, and the manual's plugin."""

import re

import pytest

from agent.context_compressor import ContextCompressor
from agent.context_engine import ContextEngine
from agent.engines.lcm import LosslessEngine
from agent.events import Compacted
from agent.history.repair import repair
from agent.messages import latest_requests, text_of
from tests.fakes.models import Fail, call
from tests.support import ROOT, agent_for, converse, exchanges, prose, user


def manuals_plugin():
    page, names = (ROOT / "docs/engines.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    return names["Brief"]()


@pytest.fixture(params=["compressor", "lcm", "brief"])
def engine(request):
    ours = {"compressor": ContextCompressor, "lcm": LosslessEngine}
    return ours.get(request.param) or manuals_plugin()


def test_it_follows_its_model_and_its_usage(engine):
    engine = engine() if isinstance(engine, type) else engine
    assert isinstance(engine, ContextEngine) and engine.name
    engine.update_model("m", 100_000)
    for tokens in (49_999, 50_000):
        engine.update_from_response(
            {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}
        )
        assert engine.should_compress() == (tokens == 50_000)
    assert engine.get_status()["usage_percent"] == 50
    engine.on_session_reset()
    assert not engine.should_compress()


async def test_its_list_is_valid_smaller_and_holds_the_latest_request(model, engine):
    agent = await agent_for(model, [*exchanges(90), user("last")], window=32_000, engine=engine)
    originals = [dict(message) for message in agent.context.transcript.originals]
    outcome = await agent.compact()
    assert isinstance(outcome, Compacted) and outcome.tokens_after < outcome.tokens_before / 2
    assert repair(outcome.messages) == outcome.messages and outcome.messages[0]["role"] == "system"
    assert text_of(latest_requests(outcome.messages)[0]) == "last"
    assert agent.context.transcript.originals == originals


@pytest.mark.parametrize("provider", ["anthropic", "openai", "custom"])
@pytest.mark.parametrize("background", [True, False])
async def test_a_long_chat_with_tools_has_no_refused_request(model, engine, provider, background):
    model.window, model.thinks = 16_000, True
    steps = iter(range(1_000))

    def respond(seen):
        if "Sum this up" in seen.last.text or next(steps) % 5 == 4:
            return "Done."
        return call("emit", tokens=900, seed=len(model.requests))

    model.otherwise = respond
    agent = await agent_for(model, provider=provider, engine=engine, background=background)
    for n in range(8):
        assert (await converse(agent, f"task {n}")).text == "Done."
        assert f"task {n}" in map(text_of, agent.context.transcript.messages)
    assert model.refused == []


async def test_a_failing_summariser_loses_nothing_that_fits(model, engine):
    model.summary = Fail(404)
    model.otherwise = lambda seen: Fail(404) if "Sum this up" in seen.last.text else "ok"
    agent = await agent_for(model, exchanges(90), window=32_000, engine=engine)
    await converse(agent, "hello")
    assert all(f"question {n} " in model.turns[-1].text for n in range(90))


async def test_a_message_larger_than_the_window_does_not_block_the_chat(model, engine):
    model.window = 8_000
    agent = await agent_for(model, exchanges(5), engine=engine)
    for text in (f"big {prose(20_000)}", "and now?"):
        assert (await converse(agent, text)).text.startswith(f"re: {text[:3]}")
