"""After a compaction, does the model still see the identifiers that it goes on to use?"""

import re

from agent.events import Compacted
from agent.loop import LoopAgent
from agent.messages import arguments_of, calls_of, flatten, full_text, rounds, strings_in
from agent.session.transcript import MemoryTranscript
from tests.benchmarks.common import Figure, agent_runs, factless

WINDOW = 20_000  # Its tail is 2,000 tokens.

# Not the product's definition, so that the index is not measured against itself.
IDENTIFIER = re.compile(
    r"https?://\S+\w|[\w.-]*(?:/[\w.-]+)+\w|\b\w+\.[a-z]{1,4}\b(?!\()|\b[0-9a-f]{7,40}\b"
    r"|\b[A-Za-z_]\w*_\w+|\b[A-Za-z][a-z]+(?:[A-Z][a-z0-9]+)+\b"
)


def found_in(texts):
    return {name for text in texts for name in IDENTIFIER.findall(text) if len(name) >= 5}


async def score(run, tail_mode):
    system, *messages = run["messages"]
    groups = rounds(messages)
    cut = int(len(groups) * 0.7)
    transcript = MemoryTranscript([system])
    await transcript.append(*flatten(groups[:cut]))
    agent = LoopAgent(transcript, factless(WINDOW, protect_last_n=1, tail_mode=tail_mode))
    assert agent.context.budget.tail == 2_000
    if not isinstance(await agent.compact(), Compacted):
        return []
    span = found_in(full_text(m) for m in transcript.originals if m not in transcript.messages)
    calls = [call for message in flatten(groups[cut:]) for call in calls_of(message)]
    used = found_in(value for call in calls for value in strings_in(arguments_of(call)))
    visible = "\n".join(map(full_text, transcript.messages))
    return [name in visible for name in span & used]


async def run(data):
    lean, legacy = [
        [kept for each in agent_runs(data) for kept in await score(each, mode)]
        for mode in ("lean", "legacy")
    ]
    share = sum(lean) / len(lean)
    value = f"{share:.1%} of {len(lean)} ({sum(legacy) / len(legacy):.1%} in legacy mode)"
    return [Figure("Identifiers still in context", value, "95% or more", share >= 0.95)]
