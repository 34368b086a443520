"""Chats in text that the rough estimate gets wrong, where we and the server count with o200k."""

import base64
import functools
import random
import string

import pytest

from agent.tokens import estimate_tokens_rough
from agent.tools.registry import ToolResult, tool
from tests.fakes.models import call
from tests.fakes.tokens import count_with_tiktoken
from tests.support import agent_for, configure, converse, exchanges, open_desk

WINDOW = 12_000


def letters(rng, alphabet, count):
    return "".join(rng.choices(alphabet, k=count))


def characters(first, last):
    return [chr(code) for code in range(first, last + 1)]


def code_line(rng):
    a, b, c = (letters(rng, string.ascii_letters, 5) for _ in range(3))
    return f"var {a}={b}.{c}({a}[{b}]);"


def log_line(rng):
    thread = letters(rng, string.ascii_letters, 24)
    return f"03:{rng.randrange(60):02} W {thread} {rng.randbytes(8).hex()} {rng.randrange(999)}"


LINES = {
    "code": code_line,
    "logs": log_line,
    "hex": lambda rng: rng.randbytes(24).hex(" "),
    "base64": lambda rng: base64.b64encode(rng.randbytes(57)).decode(),
    "digits": lambda rng: " ".join(letters(rng, string.digits, 30)),
    "emoji": lambda rng: letters(rng, characters(0x1F900, 0x1F9FF), 20),
    "chinese": lambda rng: letters(rng, characters(0x4E00, 0x9FA5), 30),
    "russian": lambda rng: " ".join(letters(rng, characters(0x430, 0x44F), 8) for _ in range(8)),
}


@pytest.fixture
def generate(model, real_tokenizer):
    """Have the server count with o200k, and give a source of text that is measured by it."""
    model.window = WINDOW
    model.count = functools.cache(count_with_tiktoken)

    def text(kind, tokens, seed):
        rng = random.Random(seed)
        lines = []
        while tokens > 0:
            lines.append(LINES[kind](rng))
            tokens -= count_with_tiktoken(lines[-1] + "\n")
        return "\n".join(lines)

    return text


def reader_of(generate, kind):
    @tool
    async def read(tokens: int, seed: int) -> ToolResult:
        """Give some text."""
        return ToolResult(generate(kind, tokens, seed), f"read {seed}: ok")

    return read


@pytest.mark.parametrize("kind", LINES)
async def test_no_request_is_refused_through_several_compactions(model, generate, kind):
    sample = generate(kind, 1_000, seed=0)
    assert model.count(sample) > 1.25 * estimate_tokens_rough(sample)

    agent = await agent_for(model, tools=[reader_of(generate, kind)])
    for n in range(10):
        model.script = [call("read", tokens=1_500, seed=n), f"done {n}"]
        answer = await converse(agent, f"request {n}\n{generate(kind, 300, seed=-n)}")
        assert answer.text == f"done {n}"
        assert f"request {n}" in model.turns[-1].text
    assert len(model.summaries) >= 3
    assert model.refused == []


@pytest.mark.parametrize("kind", LINES)
async def test_one_compaction_is_enough_for_a_result_larger_than_the_window(model, generate, kind):
    """The estimate may let the result through once. What the compaction yields is never refused."""
    agent = await agent_for(model, exchanges(10), tools=[reader_of(generate, kind)])
    for n in range(3):
        model.refused.clear()
        model.script = [call("read", tokens=WINDOW + 500, seed=n), f"done {n}"]
        assert (await converse(agent, f"request {n}")).text == f"done {n}"
        assert len(model.refused) <= 1
        assert generate(kind, 1, seed=n) in model.turns[-1].last.text


@pytest.mark.parametrize("kind", LINES)
async def test_the_first_request_fits_before_the_server_has_reported_a_size(model, generate, kind):
    """With no figure from the server to scale by, only our own count can make it fit."""
    history = [
        {**message, "content": generate(kind, 3_000, seed=n)}
        for n, message in enumerate(exchanges(8))
    ]
    agent = await agent_for(model, history)
    assert (await converse(agent, "hello")).text == "re: hello"
    assert len(model.summaries) > 1  # The middle was too large for one request.
    assert model.refused == []


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_a_stored_chat_goes_on_with_summaries_in_the_background(
    home, model, generate, provider
):
    config = configure(home, model, provider, model_settings={"context_length": WINDOW})
    async with open_desk(config) as desk:
        for n, kind in enumerate([*LINES, *LINES]):
            write = call("write_file", path=f"{n}.txt", content=generate(kind, 500, seed=n))
            model.script = [write, call("read_file", path=f"{n}.txt"), f"done {n}"]
            assert await desk.ask(f"request {n}\n{generate(kind, 300, seed=-n)}") == f"done {n}"
    assert len(desk.events) >= 3
    assert model.refused == []
