from dataclasses import replace

import pytest

from agent.providers.endpoint import Endpoint
from agent.providers.tuning import Tuning
from agent.providers.windows import CAUTIOUS_WINDOW, ModelLimits, discover
from tests.fakes.models import FakeModel

TRAINED_ON = {"/v1/models": {"data": [{"id": "m", "context_length": 131_072}]}}


async def found(model, pages, provider="custom", name="m", configured=None):
    model.pages = pages
    return await discover(
        replace(Endpoint.of(provider, name, model.url), tuning=Tuning(context_length=configured))
    )


@pytest.mark.parametrize(
    "pages",
    [
        TRAINED_ON | {"/props": {"default_generation_settings": {"n_ctx": 6_000}}},
        TRAINED_ON | {"/api/ps": {"models": [{"name": "m:latest", "context_length": 6_000}]}},
        TRAINED_ON
        | {
            "/api/v1/models": {
                "models": [
                    {"key": "m", "loaded_instances": [{"config": {"context_length": 6_000}}]}
                ]
            }
        },
        {
            "/v1/models": {
                "data": [{"id": "other", "max_model_len": 1}, {"id": "m", "max_model_len": 6_000}]
            }
        },
        {
            "/v1/models": {
                "data": [
                    {"id": "m", "context_length": 9_000, "top_provider": {"context_length": 6_000}}
                ]
            }
        },
        {"/v1/models": {"data": [{"id": "m", "max_tokens": 1_000, "max_input_tokens": 6_000}]}},
    ],
)
async def test_the_window_is_what_the_server_has_loaded(model, pages):
    limits = await found(model, pages)
    assert (limits.window, limits.source) == (6_000, "server")


async def test_ollama_is_made_to_load_the_model_first(model):
    running = []
    pages = {
        "/api/ps": {"models": running},
        "/api/generate": lambda: running.append({"name": "m", "context_length": 32_768}) or {},
    }
    assert (await found(model, pages)).window == 32_768


async def test_lm_studio_is_made_to_load_the_model_first(model):
    instances = []
    model.streams_only = False
    model.otherwise = lambda seen: instances.append({"config": {"context_length": 16_000}}) or "Hi"
    pages = {"/api/v1/models": {"models": [{"key": "m", "loaded_instances": instances}]}}
    assert (await found(model, pages, "lmstudio")).window == 16_000


async def test_the_order_is_setting_server_catalogue_caution(model):
    name = "claude-haiku-4-5"
    page = {f"/v1/models/{name}": {"max_input_tokens": 150_000, "max_tokens": 64_000}}
    blank = {f"/v1/models/{name}": {"max_input_tokens": None, "max_tokens": 64_000}}
    assert await found(model, page, "anthropic", name, 9_000) == ModelLimits(9_000, "setting")
    assert await found(model, page, "anthropic", name) == ModelLimits(150_000, "server", 64_000)
    assert await found(model, blank, "anthropic", name) == ModelLimits(200_000, "catalogue")
    assert await found(model, blank, "custom", "unheard-of") == ModelLimits(
        CAUTIOUS_WINDOW, "cautious default"
    )


async def test_a_server_that_is_down_is_worth_asking_again(model):
    async with FakeModel() as gone:
        pass
    assert (await discover(Endpoint.of("custom", "m", gone.url))).provisional
