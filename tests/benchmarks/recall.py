"""Does the evidence for a question reach the model, once all of it has been compacted away?"""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from statistics import mean

from agent.compaction.budget import CompactionPolicy, compute_budget
from agent.context_compressor import ContextCompressor
from agent.engines.lcm import LosslessEngine
from agent.events import Compacted
from agent.loop import LoopAgent
from agent.memory.recall import find_quotations
from agent.messages import text_of, tool_call
from agent.tokens import TOKENIZER
from agent.tools.session_search import session_search_tool
from tests.benchmarks.common import Figure, factless, stored_transcript
from tests.postgres import postgres_server
from tests.support import exchanges, user

BUDGET = compute_budget(CompactionPolicy(), "", 200_000)
NOTHING_LIVE = [{"role": "user", "content": "", "origin": "summary"}]


@dataclass
class Talk:
    name: str
    turns: list
    questions: list  # Each with the texts of its evidence.


def locomo(data):
    for sample in json.loads((data / "locomo/conversations.json").read_text(encoding="utf-8")):
        talk, turns = sample["conversation"], {}
        for name, session in talk.items():
            if isinstance(session, list):
                at = datetime.strptime(talk[f"{name}_date_time"], "%I:%M %p on %d %B, %Y")
                for turn in session:
                    role = "user" if turn["speaker"] == talk["speaker_a"] else "assistant"
                    said = {"role": role, "content": turn["text"], "speaker": turn["speaker"]}
                    turns[turn["dia_id"]] = said | {"at": at.replace(tzinfo=UTC).timestamp()}
        questions = [
            (qa["question"], [turns[each]["content"] for each in qa["evidence"]])
            for qa in sample["qa"]
            if qa["category"] != 5 and qa["evidence"] and set(qa["evidence"]) <= set(turns)
        ]
        yield Talk(sample["sample_id"], list(turns.values()), questions)


def kdconv(data):
    """Questions are made from the authors' labels: an entity and the attribute that a turn states."""
    turns, evidence = [], defaultdict(list)
    for day, dialogue in enumerate(
        json.loads((data / "kdconv-zh/travel_test.json").read_text(encoding="utf-8"))
    ):
        for n, turn in enumerate(dialogue["messages"]):
            turns.append(
                {
                    "role": ("user", "assistant")[n % 2],
                    "content": turn["message"],
                    "at": day * 86_400,
                }
            )
            for fact in turn.get("attrs", []):
                if fact["attrname"] != "Information":
                    evidence[f"{fact['name']}的{fact['attrname']}是什么？"].append(turn["message"])
    yield Talk("kdconv", turns, [item for item in evidence.items() if len(item[1]) == 1])


def holds(text, evidence):
    return all(" ".join(each.split()) in " ".join(text.split()) for each in evidence)


async def score(talk, engine, tool, server):
    count, scores = await TOKENIZER.counter(), defaultdict(list)

    async def recalled(text, live):
        transcript.messages = live[:]
        return await find_quotations(user(text), live, transcript, BUDGET)

    async with stored_transcript(server and server.new_database()) as transcript:
        options = replace(factless(200_000), builtin=engine)
        agent = LoopAgent(transcript, options, [session_search_tool(transcript, 40_000)])
        await transcript.append(*exchanges(1, 5))  # The head, which is never compacted.
        view = transcript.messages[:]
        for turn in talk.turns:
            scores["added"].append(count(await recalled(turn["content"], NOTHING_LIVE)))
            await transcript.append(turn)
            view.append(transcript.messages[-1])
        transcript.messages = view
        await transcript.append(*exchanges(130, 80))  # It fills the tail and the summary's quotes.
        assert isinstance(await agent.compact(), Compacted)
        live = transcript.messages
        seen = " ".join(map(text_of, live))
        assert not any(holds(seen, evidence) for _, evidence in talk.questions)
        for question, evidence in talk.questions:
            asked = tool_call("1", tool, json.dumps({"query": question}))
            result = (await agent.context.tools.run(asked)).text
            assert count(result) <= 1_500
            scores["search"].append(holds(result, evidence))
            scores["recall"].append(holds(await recalled(question, live), evidence))
    return scores


async def figures(
    name, talks, targets, engine=ContextCompressor, tool="session_search", server=None
):
    each = [await score(talk, engine, tool, server) for talk in talks]
    search, recall, added = (
        [x for s in each for x in s[key]] for key in ("search", "recall", "added")
    )

    def spread(key):
        return f" ({', '.join(f'{mean(s[key]):.0%}' for s in each)})" if len(each) > 1 else ""

    found = [
        Figure(
            f"{name}, {len(search)} questions: all evidence in one search",
            f"{mean(search):.1%}{spread('search')}",
            "76% or more",
            mean(search) >= 0.76,
        ),
        Figure(
            f"{name}: all evidence by automatic recall",
            f"{mean(recall):.1%}{spread('recall')}",
            "65% or more",
            mean(recall) >= 0.65,
        ),
        Figure(
            f"{name}: tokens added to an ordinary turn",
            f"{mean(added):.0f}",
            "250 or fewer",
            mean(added) <= 250,
        ),
    ]
    return found if targets else [Figure(figure.measure, figure.value) for figure in found]


async def run(data):
    with postgres_server() as server:
        return [
            *await figures("LoCoMo", locomo(data), True),
            *await figures("LoCoMo with lcm", locomo(data), True, LosslessEngine, "lcm_grep"),
            *await figures("LoCoMo on PostgreSQL", locomo(data), True, server=server),
            *await figures("KdConv", kdconv(data), False),
            *await figures("KdConv on PostgreSQL", kdconv(data), False, server=server),
        ]
