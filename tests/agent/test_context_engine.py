import threading

import pytest

from agent.auxiliary_client import call_llm
from agent.context_engine import ContextEngine
from agent.errors import ThreadkeepError
from agent.events import Compacted
from agent.messages import is_request, text_of
from tests.fakes.models import call
from tests.support import agent_for, assistant, converse, exchanges, tool_round, user


class Plain(ContextEngine):
    name = "plain"

    def __init__(self):
        self.threads = []

    def update_from_response(self, usage):
        self.last_prompt_tokens, self.usage = usage["prompt_tokens"], usage

    def should_compress(self, prompt_tokens=None):
        return prompt_tokens >= self.threshold_tokens

    def compress(self, messages, current_tokens=None, focus_topic=None):
        self.threads.append(threading.current_thread())
        asked = call_llm(
            task="compression", messages=[user("gist?")], max_tokens=50, temperature=0.2, timeout=9
        )
        bare = [{"role": m["role"], "content": m["content"]} for m in messages[-2:]]
        return [messages[0], user(asked.choices[0].message.content), *bare]

    def get_tool_schemas(self):
        return [{"name": "shout", "description": "Louder.", "parameters": {"type": "object"}}]

    def handle_tool_call(self, name, args, **kwargs):
        return args["text"].upper()


class Async(Plain):
    async def compress(self, messages, current_tokens=None, focus_topic=None):
        return [messages[0], messages[-1]]

    async def handle_tool_call(self, name, args, **kwargs):
        return args["text"].upper()


def test_four_members_are_required_and_the_rest_have_defaults():
    assert ContextEngine.__abstractmethods__ == {
        "name",
        "update_from_response",
        "should_compress",
        "compress",
    }
    engine = Plain()
    engine.update_model("m", 10_000)
    engine.last_prompt_tokens, engine.compression_count = 2_500, 2
    assert (
        engine.get_status()["threshold_tokens"] == 5_000
        and engine.get_status()["usage_percent"] == 25
    )
    assert (engine.protect_first_n, engine.protect_last_n) == (3, 20)
    engine.on_session_reset()
    assert (engine.last_prompt_tokens, engine.compression_count) == (0, 0)


async def test_a_plain_engine_runs_in_a_thread_and_can_call_the_model(model):
    engine = Plain()
    agent = await agent_for(model, exchanges(50), "anthropic", window=16_000, engine=engine)
    assert (await converse(agent, "hello")).text == "re: hello"
    assert engine.threads[0] is not threading.main_thread()
    assert text_of(agent.context.transcript.messages[1]) == "re: gist?"
    assert [m["id"] for m in agent.context.transcript.messages if is_request(m)] == [101]
    await converse(agent, "again")
    assert set(engine.usage) == {"prompt_tokens", "completion_tokens", "total_tokens"}


@pytest.mark.parametrize("engine", [Plain, Async])
async def test_an_engines_tools_are_offered_and_run(model, engine):
    model.script = [call("shout", text="quiet")]
    assert (await converse(await agent_for(model, engine=engine()), "go")).text == "re: QUIET"


async def test_compress_may_be_a_coroutine(model):
    agent = await agent_for(model, [*exchanges(50), user("last")], engine=Async())
    assert [text_of(m) for m in (await agent.compact()).messages[1:]] == ["last"]


async def test_an_engine_that_overrides_update_model_owns_its_policy(model):
    class Own(Plain):
        def update_model(self, model, context_length, **details):
            self.threshold_tokens = 123

    usual, own = Plain(), Own()
    for engine in (usual, own):
        await converse(await agent_for(model, engine=engine, model_thresholds={"fake": 0.8}), "hi")
    assert (usual.threshold_tokens, own.threshold_tokens) == (160_000, 123)


@pytest.mark.parametrize(
    "mangle",
    [
        lambda messages: 1 / 0,
        lambda messages: None,
        lambda messages: messages[-1:],
        lambda messages: [messages[0], user("something else")],
        lambda messages: [messages[0], messages[-1], tool_round("orphan")[1]],
        lambda messages: [messages[0], messages[-1], assistant("prefill")],
        lambda messages: [*messages, user("larger")],
    ],
)
async def test_a_result_that_fails_the_checks_is_never_committed(model, mangle, caplog):
    class Bad(Plain):
        def compress(self, messages, current_tokens=None, focus_topic=None):
            return mangle(messages)

    outcome = await (await agent_for(model, [*exchanges(90), user("last")], engine=Bad())).compact()
    assert isinstance(outcome, Compacted) and model.summaries
    assert text_of(outcome.messages[-1]) == "last" and "built-in takes over" in caplog.text


def test_call_llm_outside_an_engine_says_so():
    with pytest.raises(ThreadkeepError, match="only inside an engine"):
        call_llm(messages=[user("hi")])
