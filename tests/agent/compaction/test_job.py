"""A compaction measures in the provider's tokens, however many of ours make one."""

import pytest

from agent.context_compressor import ContextCompressor
from agent.tokens import estimate_messages_tokens_rough
from tests.fakes.models import KEY, count_tokens
from tests.support import SYSTEM, exchanges, prose, tool_round, user

WINDOW = 32_000


@pytest.fixture(params=[2, 3])
def factor(request, model):
    """The provider counts that many times as much as we do."""
    model.window = WINDOW
    model.count = lambda text: request.param * count_tokens(text)
    return request.param


async def compress(model, messages, reported_tokens):
    compressor = ContextCompressor()
    compressor.update_model("fake-model", WINDOW, base_url=model.url, api_key=KEY)
    return await compressor.compress(messages, reported_tokens)


async def test_a_result_that_fits_only_by_our_count_is_clipped(model, factor):
    messages = [SYSTEM, *exchanges(2), user("read it"), *tool_round(prose(20_000))]
    ours = estimate_messages_tokens_rough(messages)
    assert ours < 0.7 * WINDOW < WINDOW < factor * ours
    compacted = await compress(model, messages, factor * ours)
    assert factor * estimate_messages_tokens_rough(compacted) < WINDOW
    assert user("read it") in compacted


async def test_a_compaction_frees_half_the_room_by_the_providers_count(model, factor):
    messages = [SYSTEM, *exchanges(30, tokens=250), user("go on")]
    compacted = await compress(model, messages, factor * estimate_messages_tokens_rough(messages))
    trigger = WINDOW // 2
    assert factor * estimate_messages_tokens_rough(compacted) <= trigger // 2
    assert model.summaries and model.refused == []
