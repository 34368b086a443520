"""Measuring a context."""

from unittest import mock

from agent.session import token_meter
from agent.tokens import count_message
from tests.support import agent_for, exchanges, user


async def test_a_view_is_estimated_once_until_it_changes(model, monkeypatch):
    context = (await agent_for(model, exchanges(5))).context
    estimate = mock.Mock(wraps=token_meter.estimate_messages_tokens_rough)
    monkeypatch.setattr(token_meter, "estimate_messages_tokens_rough", estimate)
    before = context.tokens
    assert context.tokens == before and estimate.call_count == 1

    await context.transcript.append(short := user("short"))
    assert context.tokens == before + count_message(short)
    context.transcript.messages[-1] = longer = user("a longer one in its place")
    assert context.tokens == before + count_message(longer)
    context.transcript.state.meter.set(7, context.transcript.messages)
    assert context.tokens == 7
