"""The lossless engine."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.compaction.budget import CompactionPolicy
from agent.context.options import AgentOptions
from agent.context_compressor import ContextCompressor
from agent.engines.lcm import LosslessEngine
from agent.loop import LoopAgent
from agent.messages import text_of, tool_call
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import ModelLimits
from agent.providers.wire import Reply
from agent.session.transcript import MemoryTranscript
from agent.tokens import estimate_tokens_rough
from tests.fakes.models import SUMMARY, call
from tests.support import (
    SYSTEM,
    agent_for,
    assistant,
    both_modes,
    configure,
    exchanges,
    open_desk,
    prose,
    tool_round,
    user,
)


async def use(agent, name, **arguments):
    return (await agent.context.tools.run(tool_call("1", name, json.dumps(arguments)))).text


def nodes_in(text):
    return list(map(int, re.findall(r"(?m)^\[node (\d+):", text)))


def visible(agent):
    return nodes_in("\n".join(map(text_of, agent.context.transcript.messages)))


async def reachable(agent):
    """The ids of the originals that a model could read by following what it is shown."""
    waiting, found = [(node, 0) for node in visible(agent)], set()
    while waiting:
        node, start = waiting.pop()
        page = await use(agent, "lcm_expand", node_id=node, start=start)
        found |= set(map(int, re.findall(r"(?m)^#(\d+) ", page)))
        waiting += [(child, 0) for child in nodes_in(page)]
        waiting += [(node, int(more)) for more in re.findall(r"start=(\d+)\]$", page)]
    return found


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["chat", "chat", "tools", "tools", "outage", "compress", "switch"]),
        st.integers(1, 8),
        st.sampled_from([5, 200, 700, 3_000]),
    ),
    min_size=5,
    max_size=20,
)


@settings(max_examples=40)
@given(STEPS, st.sampled_from([4_000, 8_000, 32_000]))
async def test_every_original_is_in_view_or_reachable_from_a_visible_node(steps, window):
    transcript, working = MemoryTranscript([SYSTEM]), True

    async def wire(endpoint, request):
        yield Reply(f"## Goal\n{prose(60)}" if working else "")

    def agent_with(engine):
        model = Model(Endpoint.of("openai"), ModelLimits(window), wire)
        return LoopAgent(
            transcript, AgentOptions(model, CompactionPolicy(background=False), builtin=engine)
        )

    agent = agent_with(LosslessEngine)
    for number, (kind, count, size) in enumerate(steps):
        working = kind != "outage"
        await transcript.append(user(f"step {number} {prose(size // 4)}"))
        for n in range(count):
            await agent.prepare()
            said = [assistant(prose(size)), user("more")]
            await transcript.append(
                *(tool_round(prose(size), number=10 * number + n) if kind == "tools" else said)
            )
        await transcript.append(assistant("done"))
        if kind == "switch":
            await agent_with(ContextCompressor).compact()
            agent = agent_with(LosslessEngine)
            await transcript.append(*exchanges(15, window // 60))
        if kind in ("compress", "switch"):
            await agent.compact()
        in_view = {message.get("id") for message in transcript.messages}
        assert {m["id"] for m in transcript.originals} <= in_view | await reachable(agent)


async def test_four_nodes_of_one_depth_merge_and_only_the_unmerged_are_shown(model):
    model.summary = lambda seen: f"{SUMMARY}\nnotes {len(model.summaries)}"
    agent = await agent_for(model, exchanges(110), window=32_000, engine=LosslessEngine)
    await agent.compact()
    top, *leaves = await agent.context.transcript.nodes(visible(agent))
    assert (top.depth, top.children, top.first) == (1, (1, 2, 3, 4), 1)
    assert leaves and {leaf.depth for leaf in leaves} == {0} and leaves[0].first == top.last + 1
    assert all(f"notes {n}" in model.summaries[4].last.text for n in range(1, 5))
    _, summary, *tail = agent.context.transcript.messages
    assert "notes 5" in summary["content"] and "notes 1\n" not in summary["content"]
    assert tail[-20:] == agent.context.transcript.originals[-20:]
    assert nodes_in(await use(agent, "lcm_describe", node_id=top.id)) == [5, 1, 2, 3, 4]


async def test_the_visible_nodes_stay_within_the_ceiling(model):
    model.summary = f"## Goal\n{prose(90)}"
    agent = await agent_for(model, window=8_000, engine=LosslessEngine)
    for _ in range(12):
        await agent.context.transcript.append(*exchanges(20))
        await agent.compact()
        body = agent.context.transcript.messages[1]["summary"]["body"]
        assert estimate_tokens_rough(body) <= agent.context.budget.summary_ceiling


@pytest.mark.parametrize("limit", [100, 300, 1_000])
async def test_expanding_keeps_to_its_token_limit(model, limit):
    history = [user(prose(3_000)), assistant("ok"), *exchanges(80)]
    agent = await agent_for(model, history, window=32_000, engine=LosslessEngine)
    await agent.compact()
    page = await use(agent, "lcm_expand", node_id=1, max_tokens=limit)
    assert estimate_tokens_rough(page) <= limit
    assert "session_search reads all of message 1" in page and page.endswith("start=2]")


@both_modes
async def test_the_tree_outlives_restarts_and_belongs_to_one_conversation(home, model, in_place):
    model.window = 16_000
    config = configure(home, model, context={"engine": "lcm"}, compression={"in_place": in_place})
    for text in ("the gate code is 4471", "hello again"):
        async with open_desk(config) as desk:
            await desk.ask(text)
            await desk.compact_times(2)

    async def result(name, chat="a", **arguments):
        model.script = [call(name, **arguments)]
        await desk.ask("look", chat=chat)
        return model.turns[-1].last.text

    async with open_desk(config) as desk:
        leaf = int(
            re.search(r"#2 is in node (\d+)", await result("lcm_grep", query="gate code"))[1]
        )
        assert "the gate code is 4471" in await result("lcm_expand", node_id=leaf)
        assert "There is no node" in await result("lcm_expand", "b", node_id=leaf)
        assert "The top nodes are" in await result("lcm_describe", node_id=10**30)
        assert "4471" not in await result("lcm_grep", "b", query="gate code")
    assert model.refused == []
