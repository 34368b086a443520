"""`threadkeep replay` and `threadkeep report`."""

import json
import re

import pytest

from agent.errors import ThreadkeepError
from gateway.reports import page
from gateway.reports.recording import read_recording
from gateway.reports.replay import Replay
from tests.fakes.models import KEY, SUMMARY
from tests.support import (
    SYSTEM,
    assistant,
    both_modes,
    configure,
    exchanges,
    open_desk,
    query,
    threadkeep,
    tool_round,
    user,
)

TALK = [SYSTEM, user("héllo 台北"), *tool_round("out"), assistant("done")]
LINES = "\r\n".join(json.dumps(message, ensure_ascii=False) for message in TALK)


@pytest.fixture
def saved(tmp_path):
    def saved(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        (tmp_path / "talk.json").write_bytes(text.encode(encoding))
        return tmp_path / "talk.json"

    return saved


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ({"messages": TALK}, "utf-8"),
        ([{"messages": TALK}, {"messages": []}], "utf-8"),
        (LINES + "\r\n\r\n", "utf-8-sig"),
        (LINES, "utf-16"),
        (f"{json.dumps({'messages': TALK})}\n{json.dumps({'messages': []})}", "utf-8"),
    ],
)
def test_every_usual_layout_reads_the_same(saved, content, encoding):
    assert read_recording(saved(content, encoding)).messages == read_recording(saved(TALK)).messages


def test_older_and_looser_forms_become_valid_messages(saved):
    loose = [
        {"role": "developer", "content": "Be brief."},
        {
            "role": "User",
            "content": [{"type": "text", "text": "see"}, {"type": "image_url"}],
            "timestamp": "2026-01-01 00:00",
        },
        {"role": "assistant", "function_call": {"name": "run", "arguments": {"n": 1}}},
        {"role": "function", "name": "run", "content": 42},
        {"role": "tool", "tool_call_id": "lost", "content": "orphan"},
    ]
    recording = read_recording(saved(loose))
    asked, called, result, orphan = recording.messages
    assert recording.system["role"] == "system" and asked["at"] == 1_767_225_600
    assert asked["content"] == "see\n\n[image_url]" and orphan["content"] == "orphan"
    assert (result["tool_call_id"], result["content"]) == (called["tool_calls"][0]["id"], "42")


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("", "has no messages"),
        (LINES[:-5], "line 5 column"),
        ("[" * 100_000, "nested too deeply"),
        ({"turns": []}, "message 1 is not an object with a `role`"),
        ([user("a"), {"role": "robot"}], "message 2, `role`: Input should be 'system'"),
        ([user("a")], "no assistant message"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_the_place_and_the_cure(saved, content, told):
    with pytest.raises(ThreadkeepError, match=told):
        read_recording(saved(content))


@pytest.mark.parametrize("engine", ["compressor", "lcm"])
async def test_the_sample_replays_with_no_key_into_one_private_page(home, tmp_path, engine):
    ran = await threadkeep("replay", "--engine", engine, "-o", output := tmp_path / "page.html")
    text = output.read_text(encoding="utf-8")
    assert ran.code == 0 and "72/72" in ran.err and ran.out.startswith("36 requests and")
    assert text.count('class="mark"') == text.count("<details") >= 2
    assert ("[node 1:" in text) == (engine == "lcm")
    assert not re.search(r'<script|<link|src=|url\(|href="[^#]', text)
    assert output.stat().st_mode & 0o777 == 0o600 and not home.database.exists()


@pytest.mark.parametrize("summarise", [True, False])
async def test_the_summariser_is_asked_only_on_request_and_replies_never(
    home, model, saved, summarise
):
    model.summary = f"{SUMMARY}\nThe valve is blue."
    replay = Replay(configure(home, model, "anthropic"), print, 16_000, summarise)
    report = await replay.run(read_recording(saved(exchanges(60))), lambda: None)
    assert model.turns == [] and bool(model.summaries) == summarise
    detail = report.compactions[0]
    assert ("The valve is blue." in detail.summary) == summarise
    sizes = [call.spend.usage.prompt_tokens for call in report.requests]
    assert sizes[detail.requests_before] < 0.7 * sizes[detail.requests_before - 1]
    fates = [(line.opening[:8], line.fate) for line in detail.lines[1:3]]
    assert fates == [("answer 0", "kept"), ("question", "dropped")]


async def test_what_people_wrote_stays_text_and_secrets_stay_out(home, saved):
    said = [
        user("<script>alert(1)</script> {{ 7 * 7 }} password: hunter2024"),
        assistant("</td>\ud83d"),
    ]
    recording = read_recording(saved([*exchanges(1), *said, *exchanges(60)]))
    text = page.render(await Replay(home.load(), print, 16_000).run(recording, lambda: None))
    assert "&lt;script&gt;alert(1)" in text and "{{ 7 * 7 }}" in text
    assert "<script" not in text and "hunter2024" not in text and text.encode()


async def test_mistakes_on_the_command_line_overwrite_nothing(saved, tmp_path):
    file = saved(TALK)
    for arguments, told in [
        (["replay", file, "-o", file], "would overwrite"),
        (["replay", file, "-o", tmp_path / "no/page.html"], "folder that exists"),
        (["replay", tmp_path / "none.json"], "cannot be read"),
        (["replay", file, "--engine", "nope"], "No context engine"),
        (["report"], "no sessions yet"),
    ]:
        ran = await threadkeep(*arguments)
        assert ran.code == 1 and told in ran.err and "Traceback" not in ran.err
    assert json.loads(file.read_text()) == TALK


@both_modes
async def test_a_report_covers_a_stored_sessions_whole_lineage(home, model, tmp_path, in_place):
    model.window, output = 8_000, tmp_path / "page.html"
    async with open_desk(
        configure(home, model, "anthropic", compression={"in_place": in_place})
    ) as desk:
        await desk.ask("/title Boiler")
        await desk.ask(f"my key is {KEY}")
        count = await desk.compact_times(2)
        await desk.ask("/new")
        desk.clock.time += 60
        await desk.ask("Lisbon")
    first = query(home, "SELECT id FROM sessions ORDER BY rowid")[0][0]
    for name in ("boiler", first):
        ran = await threadkeep("report", name, "-o", output)
        assert ran.out.startswith(f"{count + 1} requests and 2 compactions")
    assert KEY not in output.read_text(encoding="utf-8") and "$0." in output.read_text(
        encoding="utf-8"
    )
    assert (await threadkeep("report", "-o", output)).out.startswith("1 request and 0 compactions")
    assert "Lisbon" in (await threadkeep("report", "nothing", "-o", output)).err
