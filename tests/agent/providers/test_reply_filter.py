"""Thinking and tool calls that arrive as text."""

import pytest

from agent.events import TextDelta, TextWithdrawn
from agent.messages import arguments_of
from agent.providers.inline_calls import is_failed_call
from agent.providers.reply_filter import StreamFilter, clean_reply
from agent.providers.wire import Reply, Request
from tests.fakes.models import Say
from tests.support import connect, user

TOOLS = [{"name": "remind"}, {"name": "list_files"}]
CALL = '{"name": "remind", "arguments": {"text": "tea"}}'
THOUGHTS = [
    "<think>Six and six.</think>It is 12.",
    "\n<think>\nSix `and ``` six.\n</think>\n\nIt is 12.",
    "<thinking>Six.</thinking> <think></think> It is 12.",
    "[THINK]Six.[/THINK]It is 12.",
    "<think>They ask about `</think>`. Six.</think>It is 12.",
    "<|channel|>analysis<|message|>Six.<|end|><|channel|>final<|message|>It is 12.",
]
UNOPENED = [
    "six and six</think>It is 12.",
    "Six and six.</think>It is 12.",
    "Six and six.\n</think>\n\nIt is 12.",
]
ORDINARY = [
    "Like this:\n```xml\n<think>Six.</think>\n```\nSee?",
    "~~~\nSix.\n</think>\n~~~",
    "Write `<think>Six.</think>` first.",
    "Models wrap it in <think> and </think> tags.",
    "It ends at </think>, and the answer follows.",
    "Use <think>...</think> around it.",
    "Strip everything up to </think>\nThat is all.",
    "1. Read it.\n2. Find the **</think>** tag.",
    "| Qwen | </think> |",
    "模型用</think>标签结束思考。",
    "R1 replies look like <think>reasoning</think>Answer, so split them.",
    "Formats:\n- Qwen: **<tool_call>**\n- Mistral: another",
    "<think> is a tag that Qwen uses.",
    "Example:\n\n    <think>\n    Hm.\n    </think>\n\nDone.",
    "The <tool_call> tag (which Qwen uses) holds JSON.",
    "They wrap each call in <tool_call></tool_call> tags.",
    f"```\n<tool_call>{CALL}</tool_call>\n```",
    '{"name": "Ada", "age": 36}',
    '{"name": "remind", "description": "Sets one.", "parameters": {}}',
    f"It would be {CALL}",
    "[1, 2]",
    "1 < 2 <thi",
]


def streamed(text, size, starts_thinking=False):
    """All that is ever shown, and what is left on the screen at the end."""
    visible = StreamFilter(starts_thinking)
    events = [e for i in range(0, len(text), size) for e in visible.add(text[i : i + size])]
    events += visible.finish(clean_reply(Reply(text), TOOLS).text)
    screen = ""
    for event in events:
        screen = "" if isinstance(event, TextWithdrawn) else screen + event.text
    return "".join(event.text for event in events if isinstance(event, TextDelta)), screen


@pytest.mark.parametrize("text", THOUGHTS)
def test_thinking_is_never_shown_however_it_is_split(text):
    assert clean_reply(Reply(text), TOOLS).text == "It is 12."
    assert {streamed(text, size) for size in range(1, 12)} == {("It is 12.", "It is 12.")}


def test_later_thinking_goes_too():
    assert streamed("Well. <think>Six.</think>It is 12.", 3) == ("Well. It is 12.",) * 2


@pytest.mark.parametrize("text", UNOPENED)
def test_thinking_with_no_opening_tag_is_withdrawn_and_once_expected_never_shown(text):
    assert {streamed(text, size)[1] for size in range(1, 12)} == {"It is 12."}
    assert {streamed(text, size, True)[0] for size in range(1, 12)} == {"It is 12."}


async def test_a_model_whose_template_opens_the_tag_is_recognised_from_its_first_reply(model):
    model.script = [*UNOPENED[:2], Say("Six and", cut_off=True)]
    connected, request = connect(model), Request([user("6+6")])
    await connected.complete(request)
    assert [event async for event in connected.stream(request)][:-1] == [TextDelta("It is 12.")]
    assert (await connected.complete(request)).text == ""


async def test_one_stray_closing_tag_costs_no_later_reply_its_text(model):
    model.script = [UNOPENED[0], Say("Six and", cut_off=True)]
    connected, request = connect(model), Request([user("6+6")])
    assert [(await connected.complete(request)).text for _ in "ab"] == ["It is 12.", "Six and"]


@pytest.mark.parametrize("text", ORDINARY)
def test_text_that_only_speaks_of_such_things_stays(text):
    assert clean_reply(Reply(text), TOOLS) == Reply(text) and not is_failed_call(text, TOOLS)
    assert {streamed(text, size) for size in range(1, 12)} == {(text, text)}


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"<think>Tea.</think>\n<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>[{CALL}]",
        f"[TOOL_CALLS][{CALL}]",
        '[TOOL_CALLS]remind[ARGS]{"text": "tea"}',
        '<|python_tag|>{"type": "function", "name": "remind", "parameters": {"text": "tea"}}',
        '{"function": {"name": "remind", "arguments": "{\\"text\\": \\"tea\\"}"}}',
        '<function=remind>{"text": "tea"}</function>',
        "<tool_call>\n<function=remind>\n<parameter=text>\ntea\n</parameter>\n</function>\n</tool_call>",
    ],
)
def test_a_call_that_is_the_whole_text_becomes_real_and_is_never_shown(text):
    reply = clean_reply(Reply(text), TOOLS)
    [call] = reply.calls
    assert (reply.text, call["function"]["name"]) == ("", "remind")
    assert arguments_of(call) == {"text": "tea"}
    assert {streamed(text, size)[0] for size in range(1, 12)} == {""}
    assert not clean_reply(Reply(text), []).calls


@pytest.mark.parametrize(
    "text",
    [
        f"I will do it. <tool_call>{CALL}</tool_call>",
        f"```json\n{CALL}\n```",
        CALL[:-3],
        f"I will do it.\n{CALL}",
        '[remind(text="tea")]',
        CALL.replace("remind", "launch"),
        "<tool_call>remind<arg_key>text</arg_key><arg_value>tea</arg_value></tool_call>",
    ],
)
def test_any_other_attempt_at_a_call_does_not_run(text):
    assert not clean_reply(Reply(text), TOOLS).calls and is_failed_call(text, TOOLS)
