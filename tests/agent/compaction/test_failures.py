"""A failed summary never costs context, and a futile compaction is not repeated."""

import pytest

from agent.events import Compacted, Failed, Skipped
from agent.messages import text_of
from tests.fakes.models import SUMMARY, Fail, Say
from tests.support import agent_for, assistant, connect, converse, exchanges, prose, user

FAILURES = [
    Fail(429, headers={"retry-after": "90"}),
    Fail(404),
    Fail(500),
    Say(""),
    Say("", thinking="Only reasoning."),
    Say(SUMMARY, drop_after=2),
    Say(SUMMARY[:40], cut_off=True),
    Say("Sorry, I cannot help with that."),
]


@pytest.mark.parametrize("provider", ["anthropic", "openai", "custom"])
@pytest.mark.parametrize("failure", FAILURES)
async def test_nothing_changes_while_the_chat_still_fits(model, provider, failure):
    model.summary = failure
    agent = await agent_for(model, exchanges(90), provider, window=32_000)
    before = agent.context.transcript.messages[:]
    assert (await converse(agent, "hello")).text == "re: hello"
    assert agent.context.transcript.messages[: len(before)] == before
    assert 1 <= len(model.summaries) <= 4


async def test_a_back_off_delays_the_next_try_and_grows(model, clock):
    model.summary = Fail(404)
    agent = await agent_for(model, exchanges(90), window=32_000, clock=clock)
    tries = []
    for pause in (0, 29, 2, 59, 2):
        clock.time += pause
        await converse(agent, "hello")
        tries.append(len(model.summaries))
    assert tries == [1, 1, 2, 2, 3]


async def test_the_back_off_honours_retry_after(model, clock):
    model.summary = Fail(429, headers={"retry-after": "900"})
    outcome = await (await agent_for(model, exchanges(90), window=32_000, clock=clock)).compact()
    assert isinstance(outcome, Failed) and outcome.retry_at == clock.now() + 900


async def test_a_cut_off_summary_is_retried_with_less_input_and_a_larger_cap(model):
    model.summary_script = [Say("## Goal\nHalf a", cut_off=True)]
    outcome = await (await agent_for(model, exchanges(90), window=32_000)).compact()
    first, second, *_ = model.summaries
    assert second.max_tokens > first.max_tokens and second.tokens < first.tokens
    assert not any("Half a" in text_of(message) for message in outcome.messages)


async def test_a_separate_model_gets_one_retry_on_the_main_model(model):
    model.summary = lambda seen: Fail(404) if seen.body["model"] == "small" else SUMMARY
    separate = connect(model, name="small")
    agent = await agent_for(model, exchanges(30), window=32_000, summary_model=separate)
    assert isinstance(await agent.compact(), Compacted)
    assert [seen.body["model"] for seen in model.summaries] == ["small", "fake-model"]


async def test_input_too_large_for_the_summariser_goes_in_chunks_with_nothing_skipped(model):
    model.windows["small"] = 16_000
    model.summary = lambda seen: f"{SUMMARY}\nafter chunk {len(model.summaries)}"
    wall = " ".join(f"w{n}w" for n in range(12_000))
    history = [*exchanges(200), user(wall), assistant("ok"), *exchanges(30)]
    separate = connect(model, window=16_000, name="small")
    await (await agent_for(model, history, summary_model=separate)).compact()

    read = "".join(
        s.last.text.partition("<transcript>\n")[2].partition("\n</transcript>")[0]
        for s in model.summaries
    )
    assert wall in read and all(f"question {n} " in read for n in range(1, 200))
    assert all(
        f"after chunk {n}" in seen.last.text for n, seen in enumerate(model.summaries[1:], 1)
    )
    assert {seen.body["model"] for seen in model.summaries} == {"small"}
    assert model.refused == []


async def test_a_digest_comes_only_when_needed_and_the_next_summary_covers_its_span(model, clock):
    model.window, model.summary = 16_000, f"{SUMMARY}\nThe old checkpoint."
    agent = await agent_for(model, exchanges(40), clock=clock)
    await agent.compact()

    model.summary, told = Say("No."), []
    for n in range(30):
        answer = await converse(agent, f"fact{n} {prose(900, n)} end{n}")
        told += answer.notices
        assert told or all(f"end{earlier}" in model.turns[-1].text for earlier in range(n))
    assert len(told) == 2 and "short extracts" in told[0]
    assert (
        "The old checkpoint." in model.turns[-1].text and prose(900, 3) not in model.turns[-1].text
    )
    assert len(model.summaries) <= 1 + 3 * 2

    model.summary, asked = SUMMARY, len(model.summaries)
    outcome = await agent.compact()
    read = "".join(seen.last.text for seen in model.summaries[asked:])
    live = "".join(map(text_of, outcome.messages))
    assert all(f"end{n}" in read + live for n in range(30))
    assert "Not Yet Summarised" not in live
    assert model.refused == []


async def thrashing(model):
    """A context whose bulk is a request that has to stay."""
    agent = await agent_for(
        model, [*exchanges(2, 5), user(prose(110_000))], min_tail_user_messages=9
    )
    for n in range(2):
        await agent.context.transcript.append(assistant("ok"), user(f"more {n}"))
        assert isinstance(await agent.prepare(), Skipped)
    await agent.context.transcript.append(assistant("ok"), user("more"))
    return agent


async def test_two_futile_compactions_pause_it_until_the_context_grows_by_a_tenth(model):
    agent = await thrashing(model)
    assert await agent.prepare() is None
    await agent.context.transcript.append(assistant(prose(19_000)), user("go on"))
    assert await agent.prepare() is None
    await agent.context.transcript.append(assistant(prose(1_100)), user("go on"))
    assert await agent.prepare() is not None


async def test_the_pause_blocks_neither_a_person_nor_the_recovery_from_an_overflow(model):
    agent = await thrashing(model)
    assert await agent.compact() is not None
    model.window = 64_000
    assert (await converse(agent, "still there?")).text == "re: still there?"
