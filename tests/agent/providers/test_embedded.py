"""The embedded model with a stand-in for mistral.rs, which keeps only role and content as it does."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent.events import TextDelta
from agent.messages import arguments_of, tool_call
from agent.providers import embedded
from agent.providers.chat_template import ChatTemplate
from agent.providers.endpoint import Endpoint
from agent.providers.tuning import Tuning
from agent.providers.wire import Request

PLAIN = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</>{% endfor %}"
WITH_TOOLS = """\
{% if tools %}<tools>{{ tools | tojson }}</>{% endif %}
{% for m in messages %}
<{{ m.role }}>{% generation %}{{ m.content }}{% endgeneration %}
{% for call in m.tool_calls %}
<function={{ call.function.name }}>{{ call.function.arguments | tojson }}</function>
{% endfor %}</>
{% endfor %}
{% if enable_thinking %}<think>{% endif %}"""
NEEDS_IDS = (
    "{% for m in messages if m.role == 'tool' and not m.tool_call_id %}"
    "{{ raise_exception('A result needs an id.') }}{% endfor %}" + WITH_TOOLS
)
LARGE = 3 * 10**9

REMIND = {"name": "remind", "description": "Set a reminder.", "parameters": {"type": "object"}}
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Remind me."}]
CALL = tool_call("c1", "remind", '{"when": "9:00", "text": "<Tee> für zwei"}')
CALLED = [
    *ASKED,
    {"role": "assistant", "content": "Sure.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Set."},
]
CALL_AS_TEXT = (
    '<tool_call>[{"name": "remind", "arguments": {"when": "9:00", "text": "<Tee> für zwei"}}]'
    "</tool_call>"
)
RESULT_AS_TEXT = (
    "user",
    "<tool_response>\nSet.\n</tool_response>\n"
    "That call is done, so do not repeat it. Now tell me the outcome in a plain sentence.",
)


class Runner:
    """Says its `answer` a character at a time, and keeps the request that it was `asked`."""

    answer = "Done."

    def max_sequence_length(self):
        return 8_192

    def send_chat_completion_request(self, asked):
        self.asked = asked
        self.messages = [(message["role"], message["content"]) for message in asked.messages]
        for text in [*self.answer, None]:
            delta = SimpleNamespace(content=text, tool_calls=None)
            choice = SimpleNamespace(delta=delta, finish_reason=None if text else "stop")
            yield SimpleNamespace(choices=[choice], usage=None)


@pytest.fixture
def runner():
    return Runner()


@pytest.fixture
def load(runner, tmp_path, monkeypatch):
    mistralrs = SimpleNamespace(
        Runner=lambda **_: runner,
        Which=SimpleNamespace(Plain=dict),
        ModelDType=SimpleNamespace(F32="f32"),
        ToolChoice=SimpleNamespace(Auto="auto"),
        ChatCompletionRequest=SimpleNamespace,
    )
    monkeypatch.setitem(sys.modules, "mistralrs", mistralrs)
    monkeypatch.setattr(embedded, "_fetch_model", Path)
    monkeypatch.setenv("RUST_LOG", "error")

    def load(template, weight_bytes=0, **tuning):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        with (tmp_path / "model.safetensors").open("wb") as weights:
            weights.truncate(weight_bytes)
        return embedded.load(replace(Endpoint.of("local", str(tmp_path)), tuning=Tuning(**tuning)))

    return load


async def test_a_template_with_tools_gets_them_and_calls_in_its_own_form(load, runner):
    await load(WITH_TOOLS).complete(Request(CALLED, [REMIND]))
    assert [json.loads(tool)["function"] for tool in runner.asked.tool_schemas] == [REMIND]
    assert runner.messages == [
        ("system", "Be brief."),
        ("user", "Remind me."),
        ("assistant", f"Sure.\n<function=remind>{CALL['function']['arguments']}</function>"),
        ("tool", "Set."),
    ]


async def test_a_result_that_the_template_would_refuse_comes_from_the_user(load, runner):
    await load(NEEDS_IDS).complete(Request(CALLED, [REMIND]))
    assert runner.asked.tool_schemas and runner.messages[-1] == RESULT_AS_TEXT


async def test_a_large_model_whose_template_ignores_tools_reads_them_in_the_prompt(load, runner):
    await load(PLAIN, LARGE).complete(Request(CALLED, [REMIND]))
    (_, system), _, call, result = runner.messages
    assert system.startswith("Be brief.") and json.dumps(REMIND) in system
    assert "<tool_response>" not in system
    assert call == ("assistant", f"Sure.\n{CALL_AS_TEXT}") and result == RESULT_AS_TEXT
    assert runner.asked.tool_schemas is None


async def test_a_call_that_failed_may_be_made_again(load, runner):
    failed = [*CALLED[:-1], CALLED[-1] | {"is_error": True}]
    await load(PLAIN, LARGE).complete(Request(failed, [REMIND]))
    _, result = runner.messages[-1]
    assert "failed. Correct it" in result and "do not repeat" not in result


async def test_a_request_with_no_tools_is_told_of_none(load, runner):
    await load(PLAIN, LARGE).complete(Request(ASKED))
    assert runner.messages == [("system", "Be brief."), ("user", "Remind me.")]


async def test_a_small_model_whose_template_ignores_tools_has_none(load, runner):
    model = load(PLAIN)
    await model.complete(Request(ASKED, [REMIND]))
    assert not model.limits.tools and "cannot call tools" in "".join(model.notices.values())
    assert runner.asked.tool_schemas is None and "Set a reminder." not in str(runner.messages)


@pytest.mark.parametrize("words", ["", "Sure."])
async def test_a_call_in_the_text_is_made_and_never_shown(load, runner, words):
    runner.answer = f"{words}{CALL_AS_TEXT}"
    *events, reply = [event async for event in load(PLAIN, LARGE).stream(Request(ASKED, [REMIND]))]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == words
    assert reply.text == words
    assert [arguments_of(call) for call in reply.calls] == [arguments_of(CALL)]


@pytest.mark.parametrize(
    "answer", [CALL_AS_TEXT.replace("remind", "launch"), f"Write `{CALL_AS_TEXT}`", "Done.\n"]
)
async def test_other_text_is_no_call(load, runner, answer):
    runner.answer = answer
    reply = await load(PLAIN, LARGE).complete(Request(ASKED, [REMIND]))
    assert (reply.text, reply.calls) == (answer, [])


@pytest.mark.parametrize(("setting", "sent"), [(None, 0.7), (0, 0), (1.2, 1.2)])
async def test_the_temperature_is_the_users(load, runner, setting, sent):
    await load(PLAIN, temperature=setting).complete(Request(ASKED))
    assert runner.asked.temperature == sent


@pytest.mark.parametrize(("setting", "sent"), [(None, 1_024), (100, 1_024), (2_000, 2_000)])
async def test_max_tokens_raises_the_cap_and_never_lowers_it_for_a_summary(
    load, runner, setting, sent
):
    model = load(WITH_TOOLS, max_tokens=setting)
    await model.complete(Request(ASKED, max_tokens=4_000))
    assert runner.asked.max_tokens == sent and not model.notices


@pytest.mark.parametrize(("effort", "thinks"), [(None, False), ("none", False), ("low", True)])
async def test_an_effort_turns_thinking_on(load, runner, effort, thinks):
    await load(WITH_TOOLS).with_effort(effort).complete(Request(ASKED))
    assert runner.asked.enable_thinking is thinks


async def test_an_effort_is_dropped_with_a_notice_if_the_model_cannot_think(load, runner):
    model = load(PLAIN, LARGE, reasoning_effort="high", temperature=0.1)
    assert (await model.complete(Request(ASKED))).text == "Done."
    [notice] = model.notices.values()
    assert "`reasoning_effort: high` is no longer sent" in notice
    assert runner.asked.temperature == 0.1


def test_the_template_is_found_wherever_the_folder_keeps_it(tmp_path):
    several = [{"name": "default", "template": PLAIN}, {"name": "tool_use", "template": WITH_TOOLS}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": several}))
    assert ChatTemplate.read(tmp_path).shows_tools
    (tmp_path / "chat_template.jinja").write_text(PLAIN)
    assert not ChatTemplate.read(tmp_path).shows_tools


@pytest.mark.parametrize("source", ["", "{% if %}", "{{ tools.__class__.__mro__ }}{{ tools }}"])
def test_a_template_that_is_missing_broken_or_unsafe_shows_nothing(source):
    template = ChatTemplate(source)
    assert not template.shows_tools and template.write_call("remind", {}) is None
