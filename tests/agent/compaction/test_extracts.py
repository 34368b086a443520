"""What survives a compaction even if the summariser writes down nothing."""

import pytest

from agent.events import Compacted
from agent.messages import text_of
from agent.tokens import estimate_tokens_rough
from agent.tools.registry import ToolResult, tool
from tests.fakes.models import SUMMARY, call
from tests.support import agent_for, assistant, converse, exchanges, prose, tool_round, user

IDENTIFIERS = [
    "src/billing/invoice_v2.py",
    "/etc/nginx/sites-enabled/shop",
    r"C:\Users\ada\report.xlsx",
    "https://example.org/a?b=1&c=2",
    "3f9a1c0d2b",
    "550e8400-e29b-41d4-a716-446655440000",
    "PROJ-1432",
    "parseHttpDate",
    "MAX_RETRY_COUNT",
    "std::vector",
    "--dry-run",
    "ada@example.org",
    "10.0.3.17:5432",
    "v2.14.1",
    "KeyError: 'customer_id'",
    "timeout = 4500",
    "報告書.docx",
]


def summary_in(agent):
    return next(text_of(m) for m in agent.context.transcript.messages if "summary" in m)


async def compacted(model, *middle, **policy):
    history = [*exchanges(1), *middle, *exchanges(40)]
    agent = await agent_for(model, history, window=32_000, **policy)
    assert isinstance(await agent.compact(), Compacted)
    return agent


@pytest.mark.parametrize("sentence", ["Look at {}\nand go on.", "請看一下「{}」\n然後繼續"])
async def test_identifiers_of_every_kind_are_kept_exactly(model, sentence):
    outputs = [sentence.format(each) for each in IDENTIFIERS]
    summary = summary_in(await compacted(model, user("go"), *tool_round(*outputs), assistant("ok")))
    assert [each for each in IDENTIFIERS if each not in summary] == []


async def test_the_ledger_the_users_words_and_the_pointer(model):
    failed = tool_round("no", name="terminal", number=2, arguments={"command": "make test"})
    failed[1]["is_error"] = True
    written = {"path": "out/a.txt", "content": prose(300)}
    middle = [
        user("Keep it short, please."),
        *tool_round("ok", name="write_file", arguments=written),
    ]
    history = [*exchanges(1), *middle, *failed, assistant(prose(6_000)), *exchanges(12, 150)]
    agent = await agent_for(model, history, window=32_000)
    await agent.compact()
    summary = summary_in(agent)
    assert "- terminal make test (failed)\n- write_file out/a.txt\n" in summary
    assert "not new requests" in summary and "> #3 Keep it short, please." in summary
    assert summary.endswith("session_search finds and reads every earlier message in full.")


async def test_legacy_mode_has_none_of_them(model):
    assert summary_in(await compacted(model, tail_mode="legacy")).endswith(SUMMARY)


async def test_secrets_are_not_identifiers(model):
    key = "sk-proj-abcdefghijklmnop1234"
    said = [user(f"use {key}"), *tool_round(f"password=hunter2024 {key}", arguments={"key": key})]
    summary = summary_in(await compacted(model, *said, assistant("ok")))
    assert "abcdefghijklmnop" not in summary and "hunter2024" not in summary


async def test_they_carry_through_many_compactions_within_a_tenth_of_the_trigger(model):
    used = tool_round("ok", name="read_file", arguments={"path": "deploy/prod-eu.yaml"})
    agent = await compacted(model, user("go"), *used, assistant("ok"))
    for n in range(1, 12):
        listing = " ".join(f"file_{n}_{i}.log" for i in range(400))
        await agent.context.transcript.append(user("more"), *tool_round(listing, number=n))
        await agent.context.transcript.append(assistant("ok"), *exchanges(25))
        await agent.compact()
        traces = summary_in(agent).partition(SUMMARY)[2]
        assert estimate_tokens_rough(traces) <= agent.context.budget.trigger // 10
    assert "deploy/prod-eu.yaml" in traces and "file_11_" in traces


async def test_finished_requests_never_read_as_the_task(model):
    model.window = 16_000
    model.script = ["A is done.", *(call("emit", tokens=900, seed=n) for n in range(24)), "B too."]
    agent = await agent_for(model)
    await converse(agent, "Do task A.")
    await converse(agent, "Do task B.")
    assert "## Active Task\nDo task B.\n" in model.turns[-1].text
    assert "already answered, and so are those above it" in model.turns[-1].text
    await agent.context.transcript.append(*exchanges(30))
    await converse(agent, "What is the time?")
    assert "## Active Task\nWhat is the time?\n" in model.turns[-1].text


async def test_a_task_that_goes_round_in_circles_stops_with_a_notice(model):
    @tool
    async def read(number: int) -> ToolResult:
        """Read a file."""
        return ToolResult(f"file{number} {prose(5_000, number)}")

    def whichever_is_missing(seen):
        return call("read", number=next(n for n in range(12) if prose(5_000, n) not in seen.text))

    model.window, model.otherwise = 32_000, whichever_is_missing
    answer = await converse(await agent_for(model, tools=[read]), "Compare all twelve files.")
    assert "kept repeating steps" in answer.text and len(model.turns) < 40


async def test_the_summary_is_asked_for_in_the_users_language_and_script(model):
    history = [
        m for n in range(60) for m in (user(f"第{n}題：臺灣的天氣怎麼樣？" * 9), assistant("晴"))
    ]
    model.summary = f"{SUMMARY}\n使用者關心臺灣的天氣。"
    agent = await agent_for(model, history, window=16_000)
    await agent.compact()
    await converse(agent, "還有呢？")
    assert "language and script that the user writes in" in model.summaries[0].text
    assert "使用者關心臺灣的天氣。" in summary_in(agent) and "臺灣的天氣怎麼樣" in summary_in(agent)
