"""Providers by name: their keys, quirks and lists of models, and /model."""

import json
from dataclasses import replace

import pytest

from agent.providers.servers import PROVIDERS
from agent.providers.wire import Request
from gateway.models.endpoints import chosen_endpoint, main_endpoint
from tests.fakes.models import KEY, call, services
from tests.fakes.server import until
from tests.support import configure, connect, open_desk, prose, query, threadkeep, tool_round, user

HOSTED = ["gemini", "deepseek", "xai", "groq", "mistral", "nous"]


def lists(model, *entries):
    data = [{"id": entry} if isinstance(entry, str) else entry for entry in entries]
    model.pages = {"/v1/models": {"data": data}}


def endpoint_for(home, settings, variables=""):
    home.config_file.write_text(f"model: {settings}")
    home.env_file.write_text(variables)
    return main_endpoint(home.load())


@pytest.mark.parametrize("name", HOSTED)
async def test_a_key_alone_gives_a_working_bot_with_a_price(home, model, monkeypatch, name):
    row = PROVIDERS[name]
    monkeypatch.setitem(PROVIDERS, name, replace(row, base_url=f"{model.url}/v1"))
    monkeypatch.setenv(row.key_variable, KEY)
    lists(model, "text-embedding-9", row.default_model)
    model.keys = {KEY}
    model.rules = [getattr(services, name, lambda seen: None)]
    model.script = [call("list_files"), "Nothing there."]
    async with open_desk(home.load()) as desk:
        await desk.ask("look")
        assert "cautious" not in await desk.ask("/status")
    assert desk.sent[0] == "Nothing there." and model.turns[0].body["model"] == row.default_model
    assert all(dollars > 0 for (dollars,) in query(home, "SELECT dollars FROM usage"))


@pytest.mark.parametrize("name", ["gemini", "deepseek", "mistral"])
async def test_another_models_history_is_accepted_at_the_first_try(model, name):
    asked = []
    model.rules = [asked.append, getattr(services, name)]
    history = [user("a"), *tool_round("one", "two"), user("b")]
    request = Request(history, [{"name": "run", "description": "", "parameters": {}}])
    assert (await connect(model, name, name="m").complete(request)).text == "re: b"
    assert len(asked) == 1


async def test_azure_takes_its_resources_address_and_its_own_header(home, model):
    settings = {"provider": "Azure OpenAI", "default": "prod"}
    async with open_desk(configure(home, model, model_settings=settings)) as desk:
        assert await desk.ask("hi") == "re: hi"
    assert (model.turns[0].protocol, model.turns[0].headers["api-key"]) == ("responses", KEY)
    assert query(home, "SELECT dollars > 0 FROM usage") == [(1,)]


@pytest.mark.parametrize(
    ("settings", "variables", "provider", "key"),
    [
        ("{}", "GROQ_API_KEY=g\nXAI_API_KEY=x", "xai", "x"),
        ("{default: gemini-9}", "OPENAI_API_KEY=o\nGEMINI_API_KEY=g", "gemini", "g"),
        ("{api_key: gsk_1}", "", "groq", "gsk_1"),
        ("{base_url: 'https://api.deepseek.com'}", "DEEPSEEK_API_KEY=d", "deepseek", "d"),
        (
            "{base_url: 'https://x.openai.azure.com', default: gpt-5}",
            "OPENAI_API_KEY=o\nAZURE_OPENAI_API_KEY=z",
            "custom",
            "z",
        ),
        ("{provider: LM Studio}", "", "lmstudio", ""),
        ("{base_url: 'http://localhost:11434'}", "GROQ_API_KEY=g", "custom", ""),
        ("{base_url: 'http://gpu:1', default: deepseek-r1}", "DEEPSEEK_API_KEY=d", "custom", ""),
    ],
)
def test_a_key_goes_only_to_its_own_provider(home, settings, variables, provider, key):
    endpoint = endpoint_for(home, settings, variables)
    assert (endpoint.provider, endpoint.api_key) == (provider, key)


@pytest.mark.parametrize(
    ("settings", "base_url", "name"),
    [
        ("base_url: 'http://gpu/v1/chat/completions', default: m", "http://gpu/v1", "m"),
        (
            "provider: azure, base_url: 'https://x.test/openai/deployments/prod/responses?v=1'",
            "https://x.test/openai/v1",
            "prod",
        ),
    ],
)
def test_the_address_of_a_request_serves_as_the_base_url(home, settings, base_url, name):
    endpoint = endpoint_for(home, f"{{{settings}, api_key: k}}")
    assert (endpoint.base_url, endpoint.model) == (base_url, name)


def test_an_ollama_tag_is_not_taken_for_a_provider(home):
    main = endpoint_for(home, "{provider: ollama}", "MISTRAL_API_KEY=m")
    choices = ["mistral:7b", "mistral:mistral-small-latest"]
    found = [chosen_endpoint(home.load(), main, choice) for choice in choices]
    assert [(each.provider, each.model) for each in found] == [
        ("ollama", "mistral:7b"),
        ("mistral", "mistral-small-latest"),
    ]


@pytest.mark.parametrize(
    ("provider", "listed", "default"),
    [
        ("gemini", ["models/gemini-9-pro", "models/gemini-9-flash"], "gemini-9-flash"),
        ("ollama", ["nomic-embed-text:latest", "qwen3:8b"], "qwen3:8b"),
        ("lmstudio", ["text-embedding-nomic", "gemma-4"], "gemma-4"),
        ("anthropic", ["another-model"], "claude-sonnet-5-5"),
    ],
)
async def test_the_default_comes_from_the_servers_list(home, model, provider, listed, default):
    lists(model, *listed)
    settings = {"provider": provider, "default": None, "base_url": f"{model.url}/v1"}
    async with open_desk(configure(home, model, model_settings=settings)) as desk:
        assert await desk.ask("hi") == "re: hi"
    assert model.turns[0].body["model"] == default


async def test_a_chatgpt_plan_takes_its_default_and_windows_from_its_list(model, codex_route):
    entries = [
        {"slug": "gpt-5.6-sol", "priority": 9, "visibility": "list", "context_window": 1},
        {"slug": "gpt-7-sol", "priority": 1, "visibility": "list", "context_window": 300_000},
        {"slug": "review", "priority": 0, "visibility": "hide"},
    ]
    model.pages = {"/backend-api/codex/models": {"models": entries}}
    model.rules = [services.has_only("gpt-7-sol", "gpt-5.6-sol", status=400)]
    async with open_desk(codex_route(None)) as desk:
        assert "gpt-7-sol (openai-codex)\nWindow: 300,000" in await desk.ask("/status")
        assert "at 231,200 tokens" in await desk.ask("/model gpt-5.6-sol")
    async with open_desk(codex_route("gpt-5.5")) as desk:
        assert "successors are: gpt-7-sol and gpt-5.6-sol." in await desk.ask("hi", chat="b")


async def test_mistral_states_its_window_under_an_alias(home, model):
    lists(model, {"id": "big-2612", "aliases": ["big-latest"], "max_context_length": 77_000})
    settings = {"provider": "mistral", "default": "big-latest"}
    async with open_desk(configure(home, model, model_settings=settings)) as desk:
        assert "77,000 tokens (from the server)" in await desk.ask("/status")


# /model


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("opsu", "Did you mean claude-opus-5-5?"),
        ("claude-sonet-5-5", "Did you mean claude-sonnet-5-5?"),
        ("claude-opus-3", "successors are: claude-opus-5-5"),
        ("banana", "It offers claude-sonnet-5-5 and claude-opus-5-5."),
    ],
)
async def test_a_name_is_checked_before_anything_changes(home, model, typed, hint):
    lists(model, "claude-sonnet-5-5", "claude-opus-5-5")
    model.rules = [services.has_only("claude-sonnet-5-5", "claude-opus-5-5")]
    async with open_desk(configure(home, model, "anthropic")) as desk:
        await desk.ask(prose(40_000))
        assert hint in await desk.ask(f"/model {typed}")
        assert await desk.ask("hi") == "re: hi"
    assert not desk.events and query(home, "SELECT model FROM conversations") == [(None,)]


async def test_an_unlisted_name_that_answers_is_taken_unless_any_name_would(home, model):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask(prose(40_000))
        reply = await desk.ask("/model an-alias")
        assert "Model: an-alias" in reply and "does not list it" in reply
        assert await desk.ask("hi") == "re: hi" and not desk.events
        model.windows = {"small": 50_000}
        assert "your next message will compact it" in await desk.ask("/model small")
        assert "nothing has changed" in await desk.ask("/model small please")
        lists(model, {"id": "loaded.gguf", "owned_by": "llamacpp"})
        assert "It offers loaded.gguf" in await desk.ask("/model other")


async def test_the_choices_are_buttons_that_work(home, model, telegram, running):
    long = "hf.co/somebody/" + "Very-Long-" * 6 + "GGUF:Q4_K_M"
    lists(model, "fake-model", "small", "text-embedding-9", long)
    async with running(models={"home": {"base_url": model.url, "model": "small"}}):
        await telegram.ask("/model")
        menu = telegram.sent[0]
        rows = json.loads(menu["reply_markup"])["inline_keyboard"]
        labels = [button["text"] for row in rows for button in row]
        assert labels[:3] == ["✓ fake-model (default)", "home", "small"] and len(labels) == 4
        telegram.press(menu, labels[-1])
        await until(lambda: len(telegram.sent) == 2)
    assert f"Model: {long}" in telegram.texts[1]


async def test_the_terminal_lists_the_choices_and_asks_for_no_approval(home, model):
    model.windows = {"small": 50_000}
    configure(home, model)
    ran = await threadkeep("chat", given="/model\nhi")
    assert ran.out.endswith("  small: /model small\nre: hi\n") and "Approve" not in ran.err
