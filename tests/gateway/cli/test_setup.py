"""The model step of `threadkeep setup`."""

import asyncio
import json
import os
import pty
import socket
from functools import partial

import pytest
from aiohttp import web

from agent.providers.servers import PROVIDERS
from gateway.config.platforms import PLATFORMS
from gateway.models.local_servers import ADDRESSES_VARIABLE
from tests.fakes.models import KEY, Fail, FakeModel, responses
from tests.support import COMMAND, command_environment, threadkeep

NO_PLATFORMS = [""] * len(PLATFORMS)


async def set_up(*answers, **variables):
    ran = await threadkeep("setup", given="\n".join([*answers, *NO_PLATFORMS, ""]), **variables)
    assert ran.code == 0 and KEY not in ran.out + ran.err, ran
    return ran.out


async def set_up_at_a_terminal(*answers, **variables):
    """Type each answer once its question has been asked."""
    keyboard, terminal = pty.openpty()
    process = await asyncio.create_subprocess_exec(
        *(COMMAND, "setup"),
        stdin=terminal,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=command_environment(**variables),
        start_new_session=True,
    )
    shown = ""
    try:
        for answer in [*answers, *NO_PLATFORMS]:
            asked = b""
            while not asked.endswith(b": "):  # Until then, a hidden prompt discards input.
                asked += (more := await process.stdout.read(4_096))
                assert more, shown + asked.decode()
            shown += asked.decode()
            os.write(keyboard, f"{answer}\n".encode())
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
        os.close(keyboard)
        os.close(terminal)
    return shown


def offer(model, *names, owner="library"):
    listed = [{"id": name, "owned_by": owner} for name in names]
    model.pages = {"/v1/models": {"object": "list", "data": listed or None}}


def write(home, **settings):
    home.config_file.write_text(json.dumps({"model": settings}))


def saved(home):
    return home.read_config().get("model", {})


async def test_enter_takes_a_running_ollama_and_its_first_chat_model(home, model):
    offer(model, "nomic-embed-text", "qwen3:8b", "gemma3:4b")
    out = await set_up_at_a_terminal("", "", "", OLLAMA_HOST=model.url.removeprefix("http://"))
    assert f"Ollama is running at {model.url}/v1, with 2 models" in out
    assert all(name in out for name in PROVIDERS) and "✓ qwen3:8b answers." in out
    assert saved(home) == {
        "provider": "ollama",
        "base_url": f"{model.url}/v1",
        "default": "qwen3:8b",
    }


async def test_a_running_server_is_no_default_beside_a_configured_one(home, model):
    offer(model, "claude-sonnet-5-5")
    write(home, provider="anthropic", base_url=model.url, api_key=KEY)
    out = await set_up_at_a_terminal("", "", "", OLLAMA_HOST=model.url)
    assert "Ollama is running" in out and saved(home)["provider"] == "anthropic"


async def test_a_scripts_empty_line_skips_the_model_even_if_a_server_runs(home, model):
    assert "Ollama is running" in await set_up("", OLLAMA_HOST=model.url)
    assert saved(home) == {} and not model.requests


async def test_only_model_servers_are_found_and_none_is_sent_a_key(home, model):
    headers = []

    @web.middleware
    async def watch(request, handler):
        headers.append(str(dict(request.headers)))
        return await handler(request)

    llama = FakeModel()
    llama.app.middlewares.append(watch)
    offer(llama, "tiny.gguf", owner="llamacpp")
    model.pages = {"/v1/models": {"hello": "a web shop"}}
    home.env_file.write_text(f"OLLAMA_API_KEY={KEY}\nLM_API_TOKEN={KEY}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with llama:
            places = {
                "ollama": f"http://127.0.0.1:{silent.getsockname()[1]}",
                "llama.cpp": llama.url,
                "vllm": model.url,
            }
            where = ",".join(f"{name}={url}/v1" for name, url in places.items())
            out = await set_up("llama.cpp", "", "", "", **{ADDRESSES_VARIABLE: where})
    assert out.count("is running") == 1 and "llama.cpp is running" in out
    assert saved(home) == {
        "provider": "custom",
        "base_url": f"{llama.url}/v1",
        "default": "tiny.gguf",
    }
    assert headers and KEY not in "".join(headers)


async def test_an_ollama_without_a_model_gets_its_cure(home, model):
    offer(model)
    out = await set_up("ollama", "", "", "n", OLLAMA_HOST=model.url)
    assert "✗ Ollama has no model to chat with. Run `ollama pull" in out and saved(home) == {}


async def test_lm_studio_is_asked_for_a_key_only_if_it_demands_one(home):
    @web.middleware
    async def guard(request, handler):
        if KEY not in request.headers.get("authorization", ""):
            raise web.HTTPUnauthorized
        return await handler(request)

    studio = FakeModel()
    studio.app.middlewares.append(guard)
    async with studio:
        assert "✓ fake-model answers." in await set_up("LM Studio", studio.url, KEY, "")
    assert home.read_env() == {"LM_API_TOKEN": KEY} and "api_key" not in saved(home)


async def test_a_hosted_default_comes_from_the_list_and_is_not_saved(home, model):
    offer(model, "models/gemini-embedding-2", "models/gemini-9-pro", "models/gemini-9-flash")
    write(home, provider="gemini", base_url=f"{model.url}/v1")
    out = await set_up("Google", KEY, "")
    assert "It offers gemini-9-flash, gemini-9-pro." in out and "Model [gemini-9-flash]" in out
    assert saved(home) == {"provider": "gemini", "base_url": f"{model.url}/v1"}
    assert home.read_env() == {"GEMINI_API_KEY": KEY}


async def test_a_retired_model_is_told_with_its_successors(home, model):
    offer(model, "grok-9")
    write(home, provider="xai", base_url=model.url, default="grok-2")
    model.script = [Fail(404)]
    out = await set_up("", KEY, "", "y", "", KEY, "grok-9")
    assert "! grok-2 is not among its models. If it has been retired, its successors" in out
    assert "/model" not in out and saved(home)["default"] == "grok-9"


async def test_azure_takes_its_address_and_deployment_from_a_target_uri(home):
    azure = FakeModel()
    azure.app.router.add_post(
        "/openai/v1/responses", partial(azure._answer, "responses", responses)
    )
    async with azure:
        target = f"{azure.url}/openai/deployments/my-gpt/chat/completions?api-version=2025-01-01"
        assert "✓ my-gpt answers." in await set_up("Azure OpenAI", target, KEY, "")
    assert azure.requests[0].headers["api-key"] == KEY
    assert saved(home) == {
        "provider": "azure",
        "base_url": f"{azure.url}/openai/v1",
        "default": "my-gpt",
    }


async def test_the_workspace_is_asked_for_when_anthropic_demands_it(home, model):
    demand = Fail(400, {"error": {"message": "anthropic-workspace-id header is required"}})
    model.otherwise = lambda seen: "OK" if "anthropic-workspace-id" in seen.headers else demand
    write(home, provider="anthropic", base_url=model.url)
    assert "✗" not in await set_up("", KEY, "", "wrkspc_01")
    assert saved(home)["workspace_id"] == "wrkspc_01"


async def test_enter_leaves_the_file_and_its_references_as_they_are(home, model):
    text = "model:  # Mine.\n  provider: ${P}\n  base_url: ${U}\n  api_key: ${K}\n  default: ${M}\n"
    home.config_file.write_text(text)
    home.env_file.write_text(f"P=custom\nU={model.url}\nK={KEY}\nM=fake-model")
    assert "✓ fake-model answers." in await set_up("", "", "", "")
    assert home.config_file.read_text() == text


async def test_a_typed_reference_is_tried_filled_in_and_saved_as_typed(home, model):
    write(home, provider="deepseek", base_url=model.url)
    assert "✓" in await set_up("", "${MY_KEY}", "", MY_KEY=KEY)
    assert saved(home)["api_key"] == "${MY_KEY}" and home.read_env() == {}


@pytest.mark.parametrize("works", [True, False])
async def test_another_provider_gets_nothing_that_was_the_old_ones(home, model, works):
    staying = {"temperature": "${WARMTH}", "vision": False, "fallbacks": ["openai:gpt-6"]}
    leaving = {
        "provider": "groq",
        "default": "old",
        "base_url": f"{model.url}/old",
        "api_key": "the-old-key",
        "extra_headers": {"x-old": "1"},
        "extra_body": {"old": 1},
        "prices": {"input": 1, "output": 2},
        "context_length": 9_000,
    }
    write(home, **staying, **leaving)
    model.script = [] if works else [Fail(401)]
    await set_up("ollama", model.url, "", *([] if works else ["n"]), WARMTH="0.5")
    assert "old" not in f"{dict(model.requests[0].headers)} {model.requests[0].body}"
    new = {"provider": "ollama", "base_url": model.url, "default": "fake-model"}
    assert saved(home) == staying | (new if works else leaving)


async def test_a_bad_address_or_no_list_changes_none_of_the_released_questions(home, model):
    model.pages = {"/": {}}
    model.keys = {KEY}
    out = await set_up("custom", "no address", "", "m", "y", "custom", model.url, KEY, "m")
    assert out.count("✗") == 1 and saved(home)["api_key"] == KEY


async def test_the_app_server_mode_is_kept_without_a_login(home):
    write(home, api_mode="codex_app_server")
    assert "`threadkeep doctor` tries" in await set_up("", "")
    assert saved(home) == {"api_mode": "codex_app_server", "provider": "openai-codex"}
