"""OpenAI's routes: windows, the autoraise, aliases, compaction on the server, and fallbacks."""

import json
from dataclasses import replace

import pytest

from agent.compaction.budget import CompactionPolicy, compute_budget
from agent.errors import ThreadkeepError
from agent.providers.endpoint import Endpoint
from agent.providers.routes import can_compact_on_server, is_autoraised
from agent.providers.servers import PROVIDERS
from agent.providers.windows import offline_limits
from tests.fakes.models import KEY, Fail, Say, call
from tests.support import ROUTES, configure, open_desk, prose, query

COPILOT = "https://api.githubcopilot.com"


@pytest.mark.parametrize(
    ("provider", "name", "url", "window", "trigger"),
    [
        ("openai-codex", "gpt-5.5", "", 272_000, 231_200),
        ("openai-codex", "gpt-5.4", "", 272_000, 231_200),
        ("openai-codex", "gpt-5.4-mini", "", 272_000, 231_200),
        ("openai-codex", "gpt-5.6-sol", "", 272_000, 231_200),
        ("openai-codex", "gpt-5.55", "", 128_000, 64_000),
        *(
            ("openai-codex", f"gpt-{name}-900k", "", 900_000, 450_000)
            for name in ("5.6-sol", "5.6-terra", "5.6-luna", "5.4")
        ),
        ("openai", "gpt-5.5", "", 1_050_000, 525_000),
        ("openrouter", "openai/gpt-5.5", "", 1_050_000, 525_000),
        ("custom", "gpt-5.5", COPILOT, 400_000, 200_000),
    ],
)
async def test_the_window_and_the_trigger_belong_to_the_route(provider, name, url, window, trigger):
    endpoint = Endpoint.of(provider, name, url)
    assert (await offline_limits(endpoint)).window == window
    assert (
        compute_budget(CompactionPolicy(), name, window, autoraise=is_autoraised(endpoint)).trigger
        == trigger
    )


@pytest.mark.parametrize(
    ("policy", "summariser", "trigger"),
    [
        ({"threshold": 0.9}, None, 244_800),
        ({"model_thresholds": {"gpt": 0.4}}, None, 231_200),
        ({"codex_gpt55_autoraise": False}, None, 136_000),
        ({}, 200_000, 200_000),
    ],
)
def test_the_autoraise_never_lowers_and_has_its_place_among_the_rules(policy, summariser, trigger):
    assert (
        compute_budget(CompactionPolicy(**policy), "gpt-5.5", 272_000, 0, summariser, True).trigger
        == trigger
    )


async def test_its_notice_comes_once_for_each_value_and_can_be_hidden(home, codex_route):
    async def noticed(*route, **settings):
        async with open_desk(codex_route(*route, **settings)) as desk:
            banner = "\n".join(desk.banner)
        assert "(rule: autoraise)" in banner
        return "threadkeep config set compression.codex_gpt55_autoraise false" in banner

    assert not await noticed(codex_gpt55_autoraise_notice=False)
    assert [await noticed(), await noticed(), await noticed("gpt-5.4")] == [True, False, False]
    assert (home.path / ".codex_gpt55_autoraise_notice").exists()
    assert [await noticed("gpt-5.5", 200_000), await noticed("gpt-5.5", 200_000)] == [True, False]


async def test_an_alias_is_sent_priced_and_counted_without_its_suffix(home, model, codex_route):
    model.pages = {"/backend-api/codex/models": {"models": [{"slug": "gpt-5.6-sol"}]}}
    async with open_desk(codex_route("gpt-5.6-sol-900k")) as desk:
        await desk.ask("hi")
        assert "Cost: $0." in await desk.ask("/usage")
        for name in ("gpt-5.5-900k", "gpt-5.4-mini-900k"):
            assert f"There is no {name}" in await desk.ask(f"/model {name}")
        assert "codex_gpt55_autoraise false" in await desk.ask("/model gpt-5.6-sol")
    assert model.turns[0].body["model"] == "gpt-5.6-sol"
    assert query(home, "SELECT model FROM usage") == [("gpt-5.6-sol",)]


@pytest.mark.parametrize(
    ("provider", "name", "url", "mode", "allowed"),
    [
        ("openai", "gpt-5.6-terra", "", "", True),
        ("openai-codex", "gpt-5.6-sol-900k", "", "", True),
        ("openai", "gpt-5.5", "", "", False),
        ("openai", "gpt-5.61", "", "", False),
        ("openai", "gpt-5.6", "", "chat_completions", False),
        ("openai", "gpt-5.6", "https://api.openai.com.relay.example/v1", "", False),
        ("openai-codex", "gpt-5.6-sol", "https://relay.example/codex", "", False),
        ("openai", "gpt-5.6", "http://localhost:8080", "", False),
        ("openrouter", "gpt-5.6", "", "codex_responses", False),
        ("custom", "gpt-5.6", "https://api.x.ai/v1", "codex_responses", False),
        ("custom", "gpt-5.6", COPILOT, "codex_responses", False),
    ],
)
def test_where_the_server_may_be_asked_to_compact(provider, name, url, mode, allowed):
    assert can_compact_on_server(Endpoint.of(provider, name, url, api_mode=mode)) is allowed


def threshold(seen):
    return next(
        (rule["compact_threshold"] for rule in seen.body.get("context_management", [])), None
    )


@pytest.mark.parametrize(
    ("name", "settings", "sent"),
    [
        ("gpt-5.6-sol", {}, 200_000),
        ("gpt-5.6-sol", {"codex_gpt55_autoraise": False}, 136_000 - 8_192),
        ("gpt-5.6-sol", {"codex_responses_compact_threshold": 50_000}, 50_000),
        ("gpt-5.6-sol", {"codex_responses_native": False}, None),
        ("gpt-5.6-sol", {"enabled": False}, None),
        ("gpt-5.5", {}, None),
    ],
)
async def test_the_servers_threshold_is_held_under_ours(model, codex_route, name, settings, sent):
    async with open_desk(codex_route(name, **{"codex_responses_native": True} | settings)) as desk:
        await desk.ask("hi")
    assert threshold(model.turns[0]) == sent and model.refused == []


def native(codex_route):
    return codex_route("gpt-5.6-sol", 32_000, codex_responses_native=True)


async def chat(desk, count):
    for n in range(count):
        await desk.ask(f"mark{n} {prose(1_000, n)}")


async def test_the_servers_item_stands_in_for_the_history_and_goes_to_nobody_else(
    model, codex_route
):
    model.thinks = True
    async with open_desk(native(codex_route)) as desk:
        for text in ("The locksmith charged 85 pounds.", "/pin Be brief."):
            await desk.ask(text)
        await chat(desk, 45)
    async with open_desk(native(codex_route)) as desk:
        await desk.ask("What did the locksmith charge?")
        own = model.turns[-1]
        await desk.ask("/model gpt-5.5")
        await desk.ask("hello")
    assert own.text.count("folded by") == 1 and "mark30 " not in own.text and "mark44 " in own.text
    assert "Be brief." in own.text and "85 pounds" in own.last.text
    other = model.turns[-1]
    assert (
        threshold(other) is None
        and "folded by" not in json.dumps(other.body)
        and "mark30 " in other.text
    )
    assert model.summaries == model.refused == []


async def test_the_local_compressor_stays_armed_and_prepares_nothing_early(
    model, codex_route, monkeypatch
):
    monkeypatch.setattr("tests.fakes.models.responses.compacts", lambda seen: False)
    async with open_desk(native(codex_route)) as desk:
        await chat(desk, 24)
        assert model.turns[-1].tokens > 0.9 * 27_200 and model.summaries == []
        await desk.compact_times(1)
    assert model.refused == [] and not any(map(threshold, model.summaries))


async def test_a_refusal_turns_it_off_for_that_session_only(model, codex_route):
    refusal = {"error": {"message": "Unknown parameter.", "param": "context_management"}}
    model.script = [Fail(500), Fail(400, refusal)]
    for texts in (["one"], ["two", "/new", "three"]):
        async with open_desk(native(codex_route)) as desk:
            for text in texts:
                assert "⚠️" not in await desk.ask(text)
    assert [bool(threshold(seen)) for seen in model.turns] == [True, True, False, False, True]


async def test_model_switches_among_all_protocols_in_a_chat_full_of_tools(home, model, monkeypatch):
    for provider in ("openai", "openrouter"):
        monkeypatch.setitem(PROVIDERS, provider, replace(PROVIDERS[provider], base_url=model.url))
        monkeypatch.setenv(PROVIDERS[provider].key_variable, KEY)
    model.thinks, model.window, model.windows = True, 16_000, dict.fromkeys(ROUTES.values(), 16_000)
    async with open_desk(configure(home, model, "anthropic")) as desk:
        for n, provider in enumerate(["anthropic", "openai", "openrouter"] * 4):
            await desk.ask(f"/model {provider}:{ROUTES[provider]}")
            both = Say("On it.", [("read_file", {"path": "a"}), ("list_files", {})])
            model.script = [call("write_file", path="a", content=prose(900, n)), both, "Done."]
            assert await desk.ask("work") == "Done."
    assert {seen.protocol for seen in model.turns} == {"messages", "responses", "chat/completions"}
    assert desk.events and model.refused == []


def with_fallbacks(home, model, down):
    model.windows = {"second": 200_000, "third": 200_000}
    model.otherwise = lambda seen: down.get(seen.body["model"]) or f"by {seen.body['model']}"
    return configure(home, model, model_settings={"fallbacks": ["second", "third"]})


async def test_each_switch_to_a_fallback_and_back_is_announced_with_its_cost(home, model, clock):
    config = with_fallbacks(home, model, down := {"fake-model": Fail(503), "second": Fail(402)})
    model.script = [call("write_file", path="a", content="x")]
    async with open_desk(config, clock) as desk:
        await desk.ask("hi")
    first, second, reply = desk.sent
    assert (
        "503" in first and "from fake-model to second" in first and "from second to third" in second
    )
    assert (
        "full price: about" in first
        and reply == "by third"
        and model.turns[-1].last.role == "result"
    )
    down.clear()
    async with open_desk(config, clock) as desk:
        await desk.ask("soon after")
        clock.time += 1_800
        await desk.ask("later")
    assert desk.sent[::2] == ["by third", "by fake-model"]
    assert "back to fake-model" in desk.sent[1] and "full price" in desk.sent[1]


@pytest.mark.parametrize(("status", "tried"), [(400, 1), (402, 3)])
async def test_a_bad_request_is_no_outage_and_the_list_has_an_end(home, model, status, tried):
    down = dict.fromkeys(["fake-model", "second", "third"], Fail(status))
    async with open_desk(with_fallbacks(home, model, down)) as desk:
        assert (await desk.ask("hi")).startswith("⚠️")
    assert len({seen.body["model"] for seen in model.turns}) == len(desk.sent) == tried
    assert sum(seen.last.text != "Say OK." for seen in model.turns) == tried


async def test_a_fallback_without_its_key_is_refused_at_start_up(home, model):
    with pytest.raises(ThreadkeepError, match="OPENAI_API_KEY"):
        async with open_desk(
            configure(home, model, model_settings={"fallbacks": "openai:gpt-5.5"})
        ):
            pass
