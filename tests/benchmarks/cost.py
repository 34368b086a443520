"""What the agent runs cost to send, as the fake Anthropic server's cache bills them."""

from agent.tools.registry import Tool
from tests.benchmarks.common import Figure, agent_runs, counting_model
from tests.fakes.server import FakeClock
from tests.support import agent_for, drafted

STEP_SECONDS = 15


def billed(seen):
    plain, brief = (
        seen.tokens - seen.cache_read - seen.cache_write,
        seen.cache_write - seen.cache_write_1h,
    )
    return plain + 0.1 * seen.cache_read + 1.25 * brief + 2 * seen.cache_write_1h


async def spend(run, window):
    """The input's cost with the cache and without, in tokens at the plain price."""
    clock = FakeClock()
    async with counting_model(window, clock) as model:  # No run finds another's prefix cached.
        system, *messages = run["messages"]
        tools = [Tool(each["function"], None) for each in run.get("tools", [])]
        agent = await agent_for(
            model, provider="anthropic", tools=tools, system=system, clock=clock, background=True
        )
        for message in messages:
            if message["role"] == "assistant":
                await agent.prepare()
                agent.observe(
                    (await agent.context.options.model.complete(agent.context.request())).usage
                )
                await agent.scheduler.look_ahead()
                await drafted(agent)
                clock.time += STEP_SECONDS
            await agent.context.transcript.append(message)
        return sum(map(billed, model.requests)), sum(seen.tokens for seen in model.turns)


async def run(data):
    figures = []
    for window in (200_000, 32_000):
        cached, plain = map(
            sum, zip(*[await spend(each, window) for each in agent_runs(data)], strict=True)
        )
        saving = 1 - cached / plain
        target = ("80% or more", saving >= 0.8) if window == 200_000 else ()
        figures.append(Figure(f"Input cost saved on a {window:,} window", f"{saving:.1%}", *target))
    return figures
