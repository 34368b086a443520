"""The caps, /usage, the pages and the metrics give one figure, and say where it is from."""

import json
import math
import re

import pytest

from agent.providers.endpoint import Endpoint
from agent.providers.pricing import Spend
from agent.providers.wire import Usage
from gateway.reports import page
from gateway.reports.recording import read_recording
from gateway.reports.replay import Replay
from gateway.runtime import metrics
from tests.fakes.models import Say
from tests.support import configure, exchanges, open_desk, query, threadkeep

NEW = {"default": "claude-sonnet-5-6", "context_length": 200_000}
GUESS = "as a guess from claude-sonnet-5-5"


def counted(source):
    pattern = rf'dollars_by_source_total{{source="{source}"}} (\S+)'
    found = re.search(pattern, metrics.exposition().decode())
    return float(found[1]) if found else 0


async def usage_after(desk, *spends):
    """/usage, after a turn during which these calls were made too."""
    await desk.ask("hello")
    [conversation] = desk.gateway.conversations
    for spend in spends:
        conversation.transcript.record(spend)
    await desk.ask("again")
    return await desk.ask("/usage")


async def test_a_guess_is_the_same_figure_everywhere_and_names_its_cure(home, model, tmp_path):
    model.otherwise = Say("ok", prompt_tokens=60_000)
    config = configure(home, model, "anthropic", model_settings=NEW, limits={"daily_dollars": 0.1})
    before = counted("family")
    async with open_desk(config) as desk:
        await desk.ask("hello")
        usage, status, refusal = [await desk.ask(text) for text in ("/usage", "/status", "more")]
    [(dollars,)] = query(home, "SELECT dollars FROM usage")
    await threadkeep("report", "-o", output := tmp_path / "page.html")

    assert counted("family") - before == pytest.approx(dollars)
    for text in (usage, output.read_text(encoding="utf-8")):
        assert f"${dollars:.4f} {GUESS}" in text and "model.prices" in text
    [warning] = [line for line in desk.banner if line.startswith("Price:")]
    assert GUESS in warning and "`model.prices`" in warning and warning in status
    assert "The price of claude-sonnet-5-6 is a guess, which `model.prices`" in refusal


@pytest.mark.parametrize(
    ("provider", "sections"),
    [
        ("anthropic", {}),
        ("custom", {}),
        ("anthropic", {"model_settings": NEW | {"prices": {"input": 1, "output": 2}}}),
        ("anthropic", {"model_settings": NEW, "limits": {"unlisted_price": 1}}),
    ],
)
async def test_a_known_price_or_a_server_at_home_needs_no_warning(home, model, provider, sections):
    async with open_desk(configure(home, model, provider, **sections)) as desk:
        assert "Price:" not in "".join([*desk.banner, await desk.ask("/status")])


async def test_a_call_keeps_the_price_that_it_was_made_at(home, model, tmp_path):
    model.otherwise = Say("ok", prompt_tokens=20_000)
    prices = {"prices": {"input": 10, "output": 0}}
    async with open_desk(configure(home, model, model_settings=prices)) as desk:
        await desk.ask("hello")
    async with open_desk(configure(home, model)) as desk:
        assert "Cost: $0.2000 at your prices" in await desk.ask("/usage")
    await threadkeep("report", "-o", output := tmp_path / "page.html")
    assert "$0.2000 at your prices" in output.read_text(encoding="utf-8")


async def test_usage_tells_a_bill_from_an_estimate_and_from_the_unknown(home, model):
    billed = Spend.at(Endpoint.of("openrouter"), "summary", Usage(10, dollars=1.5))
    estimated = Spend.at(Endpoint.of("anthropic"), "summary", Usage(100_000, estimated=True))
    async with open_desk(configure(home, model)) as desk:
        report = await usage_after(desk, billed, estimated)
    assert "in 4 calls (estimated for 1 call)" in report
    assert (
        "Cost: $1.70 ($1.50 as billed, $0.2000 at list prices for estimated tokens), "
        "without fake-model"
    ) in report


async def test_odd_figures_are_stored_as_plausible_ones(home, model):
    odd = [Usage(10, -5, 9_000, dollars=-3), Usage(10, 10**30, dollars=math.nan)]
    spends = [Spend.at(Endpoint.of("ollama", "qwen3"), "summary", usage) for usage in odd]
    async with open_desk(configure(home, model)) as desk:
        assert "Cost: $0.0000 on your own server" in await usage_after(desk, *spends)
    stored = "SELECT completion_tokens, cache_read_tokens, dollars FROM usage WHERE model = 'qwen3'"
    assert query(home, stored) == [(0, 10, 0), (2**31 - 1, 0, 0)]


async def test_reading_again_is_priced_as_the_caps_would_count_it(home, model):
    async with open_desk(configure(home, model, limits={"unlisted_price": 100})) as desk:
        said = await desk.ask("/model fake-model")
    tokens, dollars = re.search(r"about ([\d,]+) tokens, or \$(\S+) at `limits.unl", said).groups()
    assert float(dollars) == pytest.approx(int(tokens.replace(",", "")) / 10_000)


@pytest.mark.parametrize(
    ("provider", "name", "dollars", "told"),
    [
        ("google", "gemini-3.8-flash", 0.3, "$0.3000 at list prices"),
        ("x-ai", "grok-4.7", 0.3, "$0.3000 at list prices"),
        ("anthropic", "claude-sonnet-5-6", 0.5, "$0.5000 as a flat guess"),
        ("anthropic", "claude-sonnet-5-5", 0.5, "$0.5000 as a flat guess"),  # Not yet listed then.
        ("custom", "qwen3", 0.3, "$0.3000 at `limits.unlisted_price`"),
        ("custom", "qwen3", 0, "unknown"),
        ("local", "qwen3", 0, "$0.0000 on your own server"),
    ],
)
async def test_a_released_row_keeps_its_dollars(home, model, provider, name, dollars, told):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hello")
        released = (
            "UPDATE usage SET provider = ?, model = ?, dollars = ?, price_source = NULL, "
            "prompt_tokens = 100000, completion_tokens = 0"
        )
        query(home, released, provider, name, dollars)
        assert f"Cost: {told}" in await desk.ask("/usage")


@pytest.mark.parametrize(
    ("sections", "told"),
    [
        ({"limits": {"unlisted_price": 9, "daily_dollars": 0}}, "at limits.unlisted_price"),
        ({"model_settings": {"prices": {"input": 9, "output": 9}}}, "at your prices"),
    ],
)
async def test_a_replay_uses_the_prices_in_the_settings(home, model, tmp_path, sections, told):
    (talk := tmp_path / "talk.json").write_text(json.dumps(exchanges(12)))
    replay = Replay(configure(home, model, **sections), print, 16_000)
    text = page.render(await replay.run(read_recording(talk), lambda: None))
    assert told in text and re.search(r"\$0\.\d+ with no cache", text)
