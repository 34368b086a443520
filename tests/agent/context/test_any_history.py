"""The compressor's promise, for any history and any window that is accepted."""

import asyncio
import json

from hypothesis import example, given, reject, settings
from hypothesis import strategies as st

from agent.compaction.budget import CompactionPolicy, WindowTooSmall
from agent.context.options import AgentOptions
from agent.loop import LoopAgent
from agent.messages import latest_requests, text_of, tool_call
from agent.providers import anthropic_messages, chat_completions, responses
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import ModelLimits
from agent.providers.wire import Reply
from agent.session.transcript import MemoryTranscript
from agent.tokens import estimate_messages_tokens_rough as estimate
from tests.fakes import models as fake
from tests.support import assistant, emit, exchanges, user

sizes = st.one_of(st.integers(0, 30), st.integers(0, 600), st.integers(0, 12_000))
texts = st.builds(
    lambda unit, size: unit * size,
    st.sampled_from(["word ", "字", "a.b(1)\n", "🙂", " ", "да "]),
    sizes,
)
arguments = st.one_of(
    texts.map(lambda text: json.dumps({"text": text})),
    sizes.map(lambda size: json.dumps({"items": list(range(size // 4))})),
    st.sampled_from(['{"cut": "of', "", "[1]", '{"n": NaN}']),
)
ids = st.one_of(st.sampled_from(["a", "b", "fn.x:0"]), st.integers(0, 10**6).map("c{}".format))


@st.composite
def tool_rounds(draw):
    calls = [
        tool_call(each, "emit", draw(arguments))
        for each in draw(st.lists(ids, min_size=1, max_size=4))
    ]
    answered = [call["id"] for call in calls if draw(st.integers(0, 9))]
    answered += draw(st.lists(ids, max_size=1))
    results = [{"role": "tool", "tool_call_id": each, "content": draw(texts)} for each in answered]
    return [
        {"role": "assistant", "content": draw(st.none() | texts), "tool_calls": calls},
        *results,
    ]


requests = texts.map(lambda text: [user(f"please {text}")])
steps = st.one_of(
    requests,
    texts.map(lambda text: [assistant(text)]),
    tool_rounds(),
    st.integers(1, 30).map(exchanges),
)
stretches = st.tuples(requests, st.lists(steps, max_size=10), requests | tool_rounds()).map(
    lambda parts: [*parts[0], *(message for step in parts[1] for message in step), *parts[2]]
)
policies = st.builds(
    CompactionPolicy,
    threshold=st.floats(0.05, 1),
    target_ratio=st.floats(0.1, 0.8),
    tail_mode=st.sampled_from(["lean", "legacy"]),
    protect_last_n=st.integers(1, 60),
    min_tail_user_messages=st.integers(1, 4),
)
summaries = st.sampled_from([fake.SUMMARY, "", f"{fake.SUMMARY} {'long ' * 9_000}"])

PROTOCOLS = [
    ("anthropic", anthropic_messages, fake.anthropic),
    ("openai", responses, fake.responses),
    ("openrouter", chat_completions, fake.chat),
]


def assert_every_protocol_accepts(request):
    for provider, ours, theirs in PROTOCOLS:
        endpoint = Endpoint.of(provider)
        theirs.read(ours.request_body(endpoint, request), endpoint.headers)


@settings(max_examples=200)
@given(
    st.lists(stretches, min_size=1, max_size=3),
    st.integers(900, 40_000),
    st.integers(1, 1_500),
    policies,
    summaries,
)
@example([[*exchanges(9), user("last")]], 1_000, 144, CompactionPolicy(), fake.SUMMARY)
@example([[user("x " * 50_000)]], 1_000, 1, CompactionPolicy(), "")
def test_the_compacted_request_is_valid_fits_and_holds_the_latest_request(
    history, window, prompt, policy, summary
):
    async def wire(endpoint, request):
        assert estimate(request.messages) + request.max_tokens <= window
        yield Reply(summary)

    transcript = MemoryTranscript([{"role": "system", "content": "rule " * prompt}])
    try:
        agent = LoopAgent(
            transcript,
            AgentOptions(Model(Endpoint.of("openai"), ModelLimits(window), wire), policy),
            [emit],
        )
    except WindowTooSmall:
        reject()
    tools = agent.context.tokens - estimate(transcript.messages)

    async def check():
        for stretch in history:
            await transcript.append(*stretch)
            await agent.prepare()
            request, (latest,) = agent.context.request(), latest_requests(transcript.originals)
            assert_every_protocol_accepts(request)
            assert tools + estimate(request.messages) + request.max_tokens <= window
            if tools + estimate([request.messages[0], latest]) <= agent.context.budget.limit:
                assert latest in request.messages
            else:
                assert f"message {latest['id']}" in text_of(latest_requests(request.messages)[0])

    asyncio.run(check())
