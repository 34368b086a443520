import copy
import json

import pytest

from agent.prompt_caching import apply_anthropic_cache_control
from tests.fakes.models import call
from tests.support import (
    SYSTEM,
    agent_for,
    assistant,
    connect,
    converse,
    exchanges,
    prose,
    tool_round,
    user,
)

MARKER = {"type": "ephemeral"}


def test_the_system_prompt_and_the_last_three_are_marked_on_a_copy():
    messages = [SYSTEM, *exchanges(3, 1)]
    untouched = copy.deepcopy(messages)
    marked = apply_anthropic_cache_control(messages)
    assert ["cache_control" in json.dumps(m) for m in marked] == [
        True,
        False,
        False,
        False,
        True,
        True,
        True,
    ]
    assert messages == untouched


def test_the_marker_goes_where_the_content_allows():
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    text, listed, empty = apply_anthropic_cache_control([user("hi"), user(parts), assistant(None)])
    assert text["content"] == [{"type": "text", "text": "hi", "cache_control": MARKER}]
    assert listed["content"] == [parts[0], parts[1] | {"cache_control": MARKER}]
    assert empty["cache_control"] == MARKER


def test_a_tool_message_is_marked_for_the_native_api_only():
    messages = tool_round("ok")
    assert apply_anthropic_cache_control(messages)[1] == messages[1]
    native = apply_anthropic_cache_control(messages, "1h", native_anthropic=True)[1]
    assert native == messages[1] | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


@pytest.mark.parametrize(
    ("provider", "name", "caches"),
    [
        ("anthropic", "claude-opus-5-5", True),
        ("openrouter", "anthropic/Claude-Haiku-5.5", True),
        ("openrouter", "openai/gpt-5.5", False),
        ("custom", "claude-opus-5-5", False),
    ],
)
async def test_it_is_on_for_claude_through_anthropic_or_openrouter(model, provider, name, caches):
    assert connect(model, provider, name=name).endpoint.caches is caches


@pytest.mark.parametrize("provider", ["anthropic", "openrouter"])
async def test_each_request_reads_all_of_the_one_before_from_the_cache(model, provider):
    model.thinks = True
    model.script = ["Hello.", call("emit", tokens=300), call("emit", tokens=200), "Done."]
    agent = await agent_for(model, exchanges(5), provider)
    for text in ("one", "two", "three"):
        await converse(agent, text)
    assert [s.cache_read for s in model.turns[1:]] == [s.tokens for s in model.turns[:-1]]
    assert "cache_control" not in json.dumps(agent.context.transcript.messages)


@pytest.mark.parametrize("provider", ["anthropic", "openrouter"])
async def test_the_system_prompts_cache_survives_a_compaction(model, provider):
    system = {"role": "system", "content": prose(1_500)}
    agent = await agent_for(model, exchanges(100), provider, system=system)
    await converse(agent, "before")
    await agent.compact()
    await converse(agent, "after")
    first, second = [block for block in model.turns[-1].blocks if block.role == "system"]
    assert first.marker and not second.marker
    assert model.turns[-1].cache_read > 1_500
