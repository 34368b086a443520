"""Forty recorded runs of coding agents, replayed through the compressor."""

import functools
import shutil

import pytest

from agent.events import Compacted
from agent.messages import latest_requests
from agent.tokens import TOKENIZER, Tokenizer, estimate_tokens_rough
from agent.tools.registry import Tool
from tests.benchmarks.common import agent_runs
from tests.fakes.specs import DATA
from tests.fakes.tokens import count_with_tiktoken
from tests.missing_data import VOCABULARY, needs_data
from tests.support import agent_for, drafted

pytestmark = needs_data(
    "swe-gym-openhands/trajectories.jsonl", "swe-smith/trajectories.jsonl", VOCABULARY
)


@pytest.mark.parametrize(
    ("window", "provider", "exact", "background"),
    [
        (16_000, "anthropic", True, True),
        (32_000, "openai", True, False),
        (16_000, "custom", False, False),
        (32_000, "openrouter", False, True),
    ],
)
async def test_no_request_is_refused(
    model, monkeypatch, tmp_path, window, provider, exact, background
):
    """The server counts with o200k. We do too, or make do with the rough estimate."""
    shutil.copytree(DATA / "tiktoken", tmp_path / "tiktoken")
    tokenizer = Tokenizer()
    if exact:
        assert await tokenizer.counter() is not estimate_tokens_rough
        monkeypatch.setattr(TOKENIZER, "counter", tokenizer.counter)
    model.window = window
    model.count = functools.cache(count_with_tiktoken)

    compactions = []
    for run in agent_runs(DATA):
        system, *messages = run["messages"]
        tools = [Tool(each["function"], None) for each in run.get("tools", [])]
        agent = await agent_for(
            model, provider=provider, tools=tools, system=system, background=background
        )
        compactions.append(0)
        for message in messages:
            if message["role"] == "assistant":
                compactions[-1] += isinstance(await agent.prepare(), Compacted)
                reply = await agent.context.options.model.complete(agent.context.request())
                agent.observe(reply.usage)
                assert (
                    latest_requests(agent.context.transcript.originals)[0]["content"]
                    in model.turns[-1].text
                )
                await agent.scheduler.look_ahead()
                await drafted(agent)
                model.requests.clear()
            await agent.context.transcript.append(message)

    assert len(compactions) == 40
    assert sum(map(bool, compactions)) >= 30
    assert model.refused == []
