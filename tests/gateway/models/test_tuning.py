"""A model's settings on each protocol, and what happens when a server refuses something."""

import pytest

from gateway.config.problems import ConfigError
from tests.fakes.models import KEY, FakeModel, call, services
from tests.support import ROUTES, agent_for, configure, converse, emit, open_desk, prose, query

TUNED = {
    "max_tokens": 40_000,
    "reasoning_effort": "High",
    "extra_body": {"metadata": {"user_id": "7"}},
    "extra_headers": {"X-Team": "blue"},
}
OPTIONAL = {"temperature", "reasoning", "reasoning_effort", "thinking", "output_config"}


def tuned(home, model, provider="custom", **settings):
    return open_desk(configure(home, model, provider, model_settings=settings))


@pytest.mark.parametrize(
    ("provider", "fields"),
    [
        ("custom", {"reasoning_effort": "high"}),
        ("openrouter", {"reasoning": {"effort": "high"}}),
        ("openai", {"reasoning": {"effort": "high"}}),
        ("anthropic", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}),
    ],
)
async def test_settings_are_translated_and_sent_only_when_set(home, model, provider, fields):
    for settings in ({}, TUNED):
        async with tuned(home, model, provider, **settings) as desk:
            await desk.ask("hi")
        assert desk.sent == ["re: hi"]
    plain, seen = model.turns
    assert not plain.body.keys() & OPTIONAL
    assert {key: seen.body[key] for key in seen.body.keys() & OPTIONAL} == fields
    assert (seen.max_tokens, seen.body["metadata"]) == (40_000, {"user_id": "7"})
    assert seen.headers["x-team"] == "blue"


async def test_an_older_claude_gets_a_budget_and_a_workspace_is_a_header(home, model):
    settings = {"default": "claude-haiku-4-5", "reasoning_effort": "low", "workspace_id": "w_1"}
    async with tuned(home, model, "anthropic", **settings) as desk:
        assert await desk.ask("hi") == "re: hi"
    [seen] = model.turns
    assert seen.body["thinking"] == {"type": "enabled", "budget_tokens": 2_048}
    assert seen.headers["anthropic-workspace-id"] == "w_1"


async def test_a_temperature_of_zero_is_sent_and_a_null_removes_a_field(home, model):
    async with tuned(home, model, temperature=0, extra_body={"stream_options": None}) as desk:
        await desk.ask("hi")
        assert "estimated" in await desk.ask("/usage")
    assert model.turns[0].body["temperature"] == 0 and "stream_options" not in model.turns[0].body


async def test_a_short_max_tokens_does_not_cut_summaries(home, model):
    model.window = 16_000
    async with tuned(home, model, max_tokens=50) as desk:
        await desk.compact_times(1)
    assert {seen.max_tokens for seen in model.turns} == {50} and model.summaries[0].max_tokens > 999


@pytest.mark.parametrize(
    ("field", "message", "setting"),
    [
        ("temperature", "'temperature' does not support 0.3", "temperature: 0.3"),
        ("reasoning_effort", "Model m does not support reasoningEffort", "reasoning_effort: low"),
        ("reasoning_effort", '"m" does not support thinking', "reasoning_effort: low"),
        ("top_k", 'Unknown name "top_k": Cannot find field.', "extra_body.top_k"),
    ],
)
async def test_a_refused_setting_is_dropped_with_one_notice_and_the_others_stay(
    home, model, field, message, setting
):
    model.rules = [services.refuses_field(field, message)]
    settings = {"temperature": 0.3, "reasoning_effort": "low", "extra_body": {"top_k": 5}}
    sent = []
    for _ in range(2):
        async with tuned(home, model, **settings) as desk:
            await desk.ask("a")
            await desk.ask("b")
        sent += desk.sent
    assert f"`{setting}` is no longer sent" in sent[0] and sent[1:] == ["re: a", "re: b"] * 2
    assert {"temperature", "reasoning_effort", "top_k"} - model.turns[-1].body.keys() == {field}


async def test_an_error_that_quotes_one_chat_is_not_shown_in_another(home, model):
    model.rules = [services.refuses_field("temperature", "No temperature for 'my salary'.")]
    async with tuned(home, model, temperature=0.3) as desk:
        await desk.ask("my salary")
        await desk.ask("hi", chat="b")
    ours, _, theirs, _ = desk.sent
    assert "my salary" in ours and "temperature" in theirs and "salary" not in theirs


async def test_what_is_refused_beside_one_chats_reasoning_is_still_sent_in_others(home, model):
    async with tuned(home, model, temperature=0.3) as desk:
        await desk.ask("/reasoning high")
        model.script = [services.fail(400, "`temperature` has to be 1 when thinking is on.")]
        await desk.ask("a")
        await desk.ask("b", chat="b")
    assert [seen.body.get("temperature") for seen in model.turns] == [0.3, None, 0.3]


async def test_a_high_effort_is_not_spent_on_reading_for_facts(home, model):
    async with tuned(home, model, reasoning_effort="xhigh") as desk:
        await desk.ask("I have a cat")
        await desk.ask("/new")
    assert [seen.body.get("reasoning_effort") for seen in model.requests] == ["xhigh", None]


async def test_a_refusal_that_names_nothing_drops_settings_only_if_that_helps(home, model):
    bad = services.fail(400, "Bad request.")
    model.otherwise, usual = bad, model.otherwise
    async with tuned(home, model, temperature=0.3) as desk:
        assert "Bad request" in await desk.ask("a")
        model.otherwise = usual
        assert await desk.ask("b") == "re: b"
        assert model.turns[-1].body["temperature"] == 0.3
        model.rules = [services.refuses_field("temperature", "Bad request.")]
        assert await desk.ask("c") == "re: c" and "temperature: 0.3" in desk.sent[-2]


async def test_a_setting_that_limits_where_a_chat_may_go_is_never_dropped(home, model):
    model.rules = [services.refuses_field("provider", "Provider returned error")]
    async with tuned(home, model, "openrouter", extra_body={"provider": {"zdr": True}}) as desk:
        assert "Provider returned error" in await desk.ask("hi")
    assert model.requests == []


async def test_a_template_with_no_system_role_gets_the_prompt_from_the_user(home, model):
    model.script = [services.fail(400, "System role not supported"), "Hello."]
    async with tuned(home, model) as desk:
        assert await desk.ask("hi") == "Hello."
    [message] = model.turns[-1].body["messages"]
    assert message["role"] == "user" and message["content"].startswith("You are Threadkeep")


async def test_our_own_fields_give_way_in_silence(home, model):
    model.rules = [
        services.refuses_field("stream_options"),
        services.refuses_field(
            "max_tokens", "Unsupported: 'max_tokens'. Use 'max_completion_tokens'."
        ),
    ]
    async with tuned(home, model) as desk:
        await desk.ask("hi")
    assert desk.sent == ["re: hi"] and model.turns[0].body["max_completion_tokens"]


async def test_reasoning_is_chosen_for_one_chat_and_outlasts_a_restart(
    home, model, either_database
):
    async with tuned(home, model, reasoning_effort="low") as desk:
        assert "low, from the settings" in await desk.ask("/reasoning")
        assert ("✓ default", "/reasoning default") in desk.parts[-1].buttons
        assert "no level" in await desk.ask("/reasoning lots")
        assert "none, for this chat" in await desk.ask("/reasoning OFF")
    async with tuned(home, model, reasoning_effort="low") as desk:
        await desk.ask("/new")
        await desk.ask("hi")
        await desk.ask("hi", chat="b")
        await desk.ask("/reasoning default")
        await desk.ask("hi")
    assert [seen.body["reasoning_effort"] for seen in model.turns] == ["none", "low", "low"]


async def test_a_level_that_is_refused_does_not_take_the_others_with_it(home, model):
    async with tuned(home, model) as desk:
        await desk.ask("/reasoning max")
        model.script = [services.fail(400, "reasoning_effort must be low, medium or high")]
        await desk.ask("a")
        assert "refuses it" in await desk.ask("/reasoning")
        await desk.ask("/reasoning high")
        await desk.ask("b")
    assert [seen.body.get("reasoning_effort") for seen in model.turns] == ["max", None, "high"]


@pytest.mark.parametrize(
    "settings",
    [{"extra_body": {"messages": []}}, {"extra_headers": {"X": "a\nb"}}, {"temperature": 7}],
)
def test_a_setting_that_cannot_work_is_refused_at_start(home, model, settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        configure(home, model, model_settings=settings)


# Tools


LLAMA = {
    "default_generation_settings": {"n_ctx": 9_000},
    "chat_template_caps": {"supports_tools": False},
}
OLLAMA = {"/api/ps": {"models": []}, "/api/show": {"capabilities": ["completion"]}}
ROUTER = {"data": [{"id": "fake-model", "supported_parameters": ["temperature"]}]}


@pytest.mark.parametrize("pages", [{}, {"/props": LLAMA}, OLLAMA, {"/v1/models": ROUTER}])
async def test_a_model_without_tools_chats_and_says_so_once(home, model, pages):
    model.pages = pages
    model.rules = [] if pages else [services.takes_no_tools]
    async with tuned(home, model) as desk:
        await desk.ask("a")
        await desk.ask("b")
    assert "cannot call tools" in desk.sent[0] and desk.sent[1:] == ["re: a", "re: b"]
    assert all("tools" not in s.body and "You have no tools" in s.text for s in model.turns)


@pytest.mark.parametrize("provider", ROUTES)
async def test_with_tools_off_earlier_calls_are_sent_as_text(home, model, provider):
    model.script = [call("list_files")]
    async with tuned(home, model, provider) as desk:
        await desk.ask("look")
    model.rules = [services.takes_no_tools]
    async with tuned(home, model, provider, tools=False) as desk:
        await desk.ask("hi")
    assert desk.sent == ["re: hi"] and "list_files()" in model.turns[-1].text


@pytest.mark.parametrize("pointer", ["schema for function 'emit'", "tools.0.custom.input_schema"])
async def test_a_tool_whose_schema_is_refused_is_left_out(model, pointer):
    model.rules = [services.refuses_field("tools", f"Invalid {pointer}: an image is not allowed")]
    answer = await converse(await agent_for(model, tools=[emit]), "hi")
    assert answer.text == "re: hi" and "emit is no longer offered" in answer.notices[0]


# Plans and credit


@pytest.mark.parametrize("status", [413, 429])
async def test_a_plans_allowance_is_met_by_asking_for_less_and_then_compacting(home, model, status):
    refusals = []

    def plan(seen):
        refusals.append(seen.tokens + seen.max_tokens > 8_000)
        services.allows_a_minute(8_000, status)(seen)

    model.rules = [plan]
    async with tuned(home, model) as desk:
        assert await desk.ask("hi") == "re: hi" and "8,000 tokens a minute" in desk.sent[0]
        await desk.compact_times(2)
        assert "8,000 tokens (all that the plan allows" in await desk.ask("/status")
    assert sum(refusals) == 1 and not any("⚠️" in text for text in desk.sent)


async def test_a_history_that_is_over_the_allowance_is_compacted(home, model):
    async with tuned(home, model) as desk:
        for n in range(12):
            await desk.ask(prose(1_500, n))
        model.rules = [services.allows_a_minute(8_000)]
        assert await desk.ask("hi") == "re: hi"
    assert len(desk.events) == 1 and model.summaries


async def test_low_credit_shortens_replies_until_it_may_have_been_topped_up(home, model):
    model.rules = [services.has_credit_for(2_000)]
    async with tuned(home, model, "openrouter") as desk:
        assert await desk.ask("a") == "re: a" and "nearly used up" in desk.sent[0]
        model.rules = []
        await desk.ask("b")
        desk.clock.time += 4_000
        await desk.ask("c")
        model.rules = [services.has_credit_for(20)]
        assert "credit and spending limit" in await desk.ask("d")
    assert [seen.max_tokens for seen in model.turns] == [1_500, 1_500, 16_384]


@pytest.mark.parametrize(
    ("status", "message", "settings"),
    [
        (400, "Input and output tokens exceeded this model context window limit (20000).", {}),
        (429, "This would exceed the rate limit of 8,000 output tokens per minute.", {}),
        (400, "max_tokens is too large: at most 8000", {"extra_body": {"max_tokens": 50_000}}),
    ],
)
async def test_a_reply_that_would_be_too_long_is_shortened(home, model, status, message, settings):
    def limit(seen):
        if seen.max_tokens > 8_000:
            raise services.fail(status, message)

    model.rules = [limit]
    async with tuned(home, model, **settings) as desk:
        assert await desk.ask("hi") == "re: hi"
    assert not desk.events and desk.clock.slept == []


# Named models


async def test_named_models_serve_the_command_the_fallback_and_the_summariser(home, model):
    async with FakeModel() as local:
        local.keys = {"a-key-for-home"}
        entry = {"base_url": local.url, "api_key": "a-key-for-home", "temperature": 0.1}
        config = configure(
            home,
            model,
            "anthropic",
            model_settings={"fallbacks": ["home"], "context_length": 16_000, **TUNED},
            models={"Home": entry | {"prices": {"input": "$1", "output": 2}}},
            auxiliary={"compression": {"model": "home"}},
        )
        async with open_desk(config) as desk:
            await desk.compact_times(1)
            assert local.summaries and not (model.summaries or local.turns)
            assert "Model: fake-model" in await desk.ask("/model HOME", chat="b")
            await desk.ask("chosen", chat="b")
            model.otherwise = services.fail(400, "Incorrect API key provided")
            assert await desk.ask("fallen back") == "re: fallen back"
    assert len(local.turns) == 2
    for seen in local.requests:
        assert seen.body["temperature"] == 0.1 and "metadata" not in seen.body
        assert "x-team" not in seen.headers and KEY not in str(seen.headers)
    assert all(row[0] > 0 for row in query(home, "SELECT dollars FROM usage"))


async def test_a_named_model_that_is_down_does_not_hold_up_the_start(home, model):
    async with FakeModel() as gone:
        pass
    down = {"home": {"provider": "ollama", "base_url": gone.url}}
    config = configure(home, model, models=down, model_settings={"fallbacks": ["home"]})
    async with open_desk(config) as desk:
        assert "Check that the server is up" in await desk.ask("/model home")
        assert await desk.ask("hi") == "re: hi"


@pytest.mark.parametrize("role", ["main", "summariser"])
async def test_a_server_that_is_down_at_the_start_is_done_without(home, model, role):
    async with FakeModel() as gone:
        pass
    models = {"home": {"provider": "ollama", "base_url": gone.url}, "away": {"base_url": model.url}}
    main = {"default": "home", "fallbacks": ["away"]} if role == "main" else {}
    summary = {"compression": {"model": "home"}} if role == "summariser" else {}
    config = configure(home, model, models=models, model_settings=main, auxiliary=summary)
    async with open_desk(config) as desk:
        assert await desk.ask("hi") == "re: hi"
    said = "`model.base_url` is ignored" if role == "main" else "summary model cannot be reached"
    assert said in " ".join(desk.banner)
