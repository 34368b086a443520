"""What one call costs, and where that figure comes from."""

import math
import sys
from dataclasses import replace
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from agent.providers.endpoint import CODEX_CHOOSES, Endpoint
from agent.providers.list_prices import Listing
from agent.providers.pricing import PriceSource, Spend, cost_of, cost_without_cache, price
from agent.providers.servers import PROVIDERS
from agent.providers.tuning import Prices, Tuning
from agent.providers.wire import Usage
from tests.support import execute

NOW = 1_800_000_000
CACHED = Usage(100_000, 1_000, cache_read_tokens=90_000, cache_write_tokens=5_000)


def spend(provider, model, usage=CACHED, url="", prices=None):
    endpoint = replace(Endpoint.of(provider, model, url), tuning=Tuning(prices=prices))
    return Spend.at(endpoint, "reply", usage)


def cost(*arguments, unlisted=None, **options):
    return cost_of(spend(*arguments, **options), NOW, unlisted)


def test_each_source_gives_way_to_the_one_before_it():
    billed = replace(CACHED, dollars=0.25)
    costs = [
        cost("anthropic", "claude-sonnet-5-5", billed, prices=Prices(1, 2, 0.1), unlisted=7),
        cost("anthropic", "claude-sonnet-5-5", billed, unlisted=7),
        cost("anthropic", "claude-sonnet-5-5", unlisted=7),
        cost("anthropic", "claude-sonnet-9-9", unlisted=7),
        cost("anthropic", "claude-sonnet-9-9"),
        cost("anthropic", "unheard-of"),
    ]
    assert [c.source.kind for c in costs] == ["own", "billed", "list", "unlisted", "family", "flat"]
    assert [c.dollars for c in costs] == pytest.approx([0.021, 0.25, 0.0415, 0.707, 0.0415, 0.1])


@pytest.mark.parametrize(
    "provider", [name for name, row in PROVIDERS.items() if row.base_url.startswith("https")]
)
def test_no_hosted_providers_default_is_free_or_a_flat_guess(provider):
    found = cost(provider, "")
    assert found.dollars > 0 and found.source.kind == ("family" if provider == "nous" else "list")


@pytest.mark.parametrize(
    ("url", "model"),
    [
        ("https://api.together.xyz/v1", "openai/gpt-oss-120b"),
        ("https://api.fireworks.ai/inference/v1", "accounts/fireworks/models/kimi-k3"),
        ("https://api.cerebras.ai/v1", "gpt-oss-120b"),
        ("https://api.perplexity.ai", "sonar"),
        ("https://api.moonshot.ai/v1", "kimi-k3"),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
        ("https://api.mistral.ai/v1", "mistral-medium-latest"),
        ("https://acme.openai.azure.com", "gpt-5.6-terra"),
        ("https://api.githubcopilot.com", "gpt-5.6-terra"),
    ],
)
def test_a_custom_server_is_priced_by_its_address(url, model):
    found = cost("custom", model, url=url)
    assert found.source.kind == "list" and found.dollars > 0
    assert cost("custom", "unheard-of", url=url).source.kind == "flat"


@pytest.mark.parametrize(
    ("provider", "model", "relative"),
    [
        ("anthropic", "claude-sonnet-5-6", "claude-sonnet-5-5"),
        ("openrouter", "anthropic/claude-sonnet-5.6:nitro", "anthropic/claude-sonnet-5.5"),
        ("azure", "gpt-5.7-terra", "gpt-5.6-terra"),
        ("openai-codex", CODEX_CHOOSES, "gpt-5.6-terra"),
        # The catalogue takes these for claude-opus-4-1 and gemini-3.8-flash.
        ("anthropic", "claude-opus-4-10", "claude-opus-4-8"),
        ("gemini", "gemini-3.8-flash-lite", "gemini-3.5-flash-lite"),
    ],
)
def test_a_new_model_has_its_nearest_relatives_price_marked_as_a_guess(provider, model, relative):
    found = cost(provider, model)
    assert found.source.is_guess and found.source.relative == relative
    assert found.dollars == cost(provider, relative).dollars


@pytest.mark.parametrize(
    ("provider", "alias", "model"),
    [
        ("anthropic", "claude-sonnet-5-5-latest", "claude-sonnet-5-5"),
        ("anthropic", "claude-haiku-4-5-20251001", "claude-haiku-4-5"),
        ("gemini", "models/gemini-3.8-flash", "gemini-3.8-flash"),
        ("gemini", "gemini-flash-latest", "gemini-3.8-flash"),
        ("mistral", "codestral-latest", "codestral"),
        ("openrouter", "anthropic/claude-sonnet-5.5:nitro", "anthropic/claude-sonnet-5.5"),
    ],
)
def test_an_alias_has_its_models_list_price(provider, alias, model):
    assert cost(provider, alias) == cost(provider, model)
    assert cost(provider, alias).source.kind == "list"


def test_a_free_variant_is_free_even_if_it_is_new():
    assert price(spend("openrouter", "anthropic/claude-sonnet-9:free")) == 0


@pytest.mark.parametrize("provider", ["ollama", "lmstudio", "local"])
def test_a_model_on_ones_own_machine_is_free_unless_given_prices(provider):
    assert cost(provider, "gpt-oss-120b", unlisted=7).dollars == 0
    assert price(spend(provider, "gpt-oss-120b", prices=Prices(1, 0))) == 0.1


@pytest.mark.parametrize("url", ["http://localhost:8000", "https://me--vllm.modal.run/v1"])
def test_an_unknown_server_has_no_price_whatever_its_model_is_called(url):
    assert price(spend("custom", "claude-sonnet-5-5", url=url)) is None


async def test_a_server_at_home_does_not_load_the_catalogue():
    script = (
        "import sys; from agent.providers.pricing import *\n"
        "price(Spend.at(Endpoint.of('custom', 'm', 'http://localhost:1'), 'reply', Usage(1)))\n"
        "print('genai_prices' in sys.modules)"
    )
    assert (await execute(sys.executable, "-c", script)).out.strip() == "False"


@pytest.mark.parametrize("dollars", [-1, math.nan, math.inf, 1e300])
def test_an_absurd_bill_is_ignored(dollars):
    assert cost("openrouter", "", replace(CACHED, dollars=dollars)) == cost("openrouter", "")


@pytest.mark.parametrize(
    "usage",
    [Usage(10, 5, 9_000), Usage(10, 5, 8, 8), Usage(-9_000, 5), Usage(10, -9_000, -5, 10**400)],
)
@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "unheard-of"])
def test_impossible_counts_neither_raise_nor_refund(model, usage):
    assert 0 < cost("anthropic", model, usage).dollars < 0.001


def test_a_bill_without_the_cache_grows_as_the_list_price_would():
    listed = cost("openrouter", "")
    doubled = cost("openrouter", "", replace(CACHED, dollars=2 * listed.dollars))
    uncached = cost("openrouter", "", Usage(100_000, 1_000))
    assert cost_without_cache(CACHED, doubled).dollars == pytest.approx(2 * uncached.dollars)


@pytest.mark.parametrize(("prompt", "ttl"), [(50_000, "5m"), (400_000, "1h")])
def test_our_sums_agree_with_the_catalogues_own_for_every_model(prompt, ttl):
    theirs = genai_prices.Usage(
        input_tokens=prompt,
        output_tokens=700,
        cache_read_tokens=30_000,
        cache_write_tokens=4_000,
        cache_write_1h_tokens=4_000 if ttl == "1h" else None,
    )
    when = datetime.fromtimestamp(NOW, UTC)
    for provider in get_snapshot().providers:
        for entry in provider.models:
            listing = Listing(entry)
            ours = PriceSource("list", listing.prices(NOW, prompt, ttl), fee=listing.fee(NOW))
            expected = entry.calc_price(theirs, provider, genai_request_timestamp=when).total_price
            dollars = ours.dollars_for(Usage(prompt, 700, 30_000, 4_000))
            assert dollars == pytest.approx(float(expected)), (provider.id, entry.id)
