"""The conversation that `threadkeep doctor` holds with the model."""

import json
import socket

import pytest

from agent.providers.embedded import FALLBACK_MODEL
from gateway.store import workers
from gateway.store.db.database import open_database
from tests.fakes.models import KEY, SUMMARY, Fail, call, echo
from tests.scenarios.test_codex_app_server import SETTINGS as CODEX_SETTINGS
from tests.support import ROUTES, configure, threadkeep


def obey(seen):
    """Calls the tool when asked to, and otherwise repeats what it has been given."""
    return call("door_code") if "Call the door_code" in seen.last.text else echo(seen)


def refuse(message, status=400):
    return Fail(status, {"error": {"message": message}})


@pytest.fixture
def capable(model):
    model.otherwise = obey
    model.summary = f"{SUMMARY}\nBooking 7305."
    return model


async def examine():
    """The exit code, and each line by its mark and its part."""
    ran = await threadkeep("doctor")
    assert KEY not in ran.out and "Traceback" not in ran.err, ran
    return ran.code, dict(line.partition(": ")[::2] for line in ran.out.splitlines())


@pytest.mark.parametrize("provider", ROUTES)
async def test_a_capable_model_passes_for_few_tokens_and_nothing_is_stored(home, capable, provider):
    configure(home, capable, provider)
    code, lines = await examine()
    assert code == 0 and {"✓ Reply", "✓ Tools", "✓ Summary", "✓ Price"} <= lines.keys(), lines
    assert "in 4 calls" in lines["✓ Cost of this check"] and not capable.refused
    assert sum(seen.tokens for seen in capable.requests) < 1_500 and not home.database.exists()


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (echo, "did not call a tool"),
        (lambda seen: "1234" if seen.last.role == "result" else obey(seen), "did not repeat"),
        (
            lambda seen: refuse("m does not support tools") if "tools" in seen.body else "OK",
            "cannot call tools",
        ),
    ],
)
async def test_a_model_that_is_no_good_with_tools_is_still_a_working_bot(home, capable, step, told):
    configure(home, capable)
    capable.otherwise = step
    code, lines = await examine()
    assert code == 0 and told in lines["! Tools"] and "model.tools: false" in lines["! Tools"]
    assert "! Notice" not in lines


async def test_tools_that_are_switched_off_are_not_tried(home, capable):
    configure(home, capable, model_settings={"tools": False})
    code, lines = await examine()
    assert code == 0 and "switched off" in lines["✓ Tools"] and len(capable.turns) == 1


async def test_a_server_that_refuses_a_tools_result_fails(home, capable):
    configure(home, capable)
    capable.script = ["OK", obey, refuse("bad role")]
    code, lines = await examine()
    assert code == 1 and "bad role" in lines["✗ Tools"] and "✓ Summary" in lines


@pytest.mark.parametrize(("summary", "told"), [("No.", "no usable one"), (SUMMARY, "left out")])
async def test_a_poor_summary_is_a_warning(home, capable, summary, told):
    configure(home, capable)
    capable.summary = summary
    code, lines = await examine()
    assert code == 0 and told in lines["! Summary"] and "auxiliary" in lines["! Summary"]


async def test_the_main_model_does_not_cover_for_a_broken_summary_model(home, capable):
    configure(home, capable, auxiliary={"compression": {"model": "scribe"}})
    capable.windows = {"scribe": 100_000}
    capable.summary_script = [refuse("no credit", 402)]
    code, lines = await examine()
    assert code == 1 and "scribe" in lines["✗ Summary"] and len(capable.summaries) == 1


@pytest.mark.parametrize("step", [Fail(503), Fail(429, headers={"retry-after": "100"}), ""])
async def test_a_reply_that_fails_ends_the_trial_without_a_long_wait(home, model, step):
    configure(home, model)
    model.otherwise = step
    code, lines = await examine()
    assert code == 1 and "✗ Model and window" in lines and len(model.requests) <= 3


async def test_a_dropped_setting_and_a_guessed_price_are_told(home, capable):
    tuning = {"temperature": 0.3, "default": "claude-sonnet-9"}
    configure(home, capable, "anthropic", model_settings=tuning)
    code, lines = await examine()
    assert code == 0 and "`temperature: 0.3` is no longer sent" in lines["! Notice"]
    assert "model.prices" in lines["! Price"] and "guess" in lines["✓ Cost of this check"]


async def test_a_broken_fallback_hides_no_other_model(home, capable):
    named = {"spare": {"provider": "custom", "base_url": capable.url, "model": "spare-1"}}
    fallbacks = {"fallbacks": ["groq:keyless", "gone", "sibling"]}
    configure(home, capable, model_settings=fallbacks, models=named)
    capable.otherwise = lambda seen: Fail(404) if seen.body["model"] == "gone" else obey(seen)
    code, lines = await examine()
    assert code == 1 and "GROQ_API_KEY" in lines["✗ Fallback groq:keyless"]
    assert {"✓ Tools", "✗ Fallback gone", "✓ Fallback sibling", "✓ Named model spare"} <= set(lines)


async def test_a_main_model_without_its_key_hides_no_other_model(home, model):
    named = {"spare": {"provider": "custom", "base_url": model.url}}
    main = {"provider": "groq", "fallbacks": ["sibling"]}
    home.config_file.write_text(json.dumps({"model": main, "models": named}))
    _, lines = await examine()
    assert {"✗ Model and window", "! Fallback sibling", "✓ Named model spare"} <= lines.keys()


@pytest.mark.codex
async def test_codex_replies_calls_the_tool_and_compacts(home, capable, tmp_path, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Codex would reach outside"
    (tmp_path / "config.toml").write_text(CODEX_SETTINGS.format(url=capable.url))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    home.config_file.write_text("model: {api_mode: codex_app_server}")
    code, lines = await examine()
    assert code == 0 and {"✓ Reply", "✓ Tools", "✓ Summary"} <= lines.keys(), lines


@pytest.mark.embedded
@pytest.mark.timeout(900)
async def test_the_embedded_model_is_tried_like_any_other(home):
    home.config_file.write_text(f"model: {{provider: local, default: {FALLBACK_MODEL}}}")
    code, lines = await examine()
    assert code == 0 and "✓ Reply" in lines and "nothing" in lines["✓ Price"], lines


@pytest.mark.postgres
async def test_it_warns_while_no_worker_is_running(home, capable, postgres):
    config = configure(home, capable, database={"url": postgres.new_database()})
    code, lines = await examine()
    assert code == 0 and "threadkeep worker" in lines["! Workers"]
    async with open_database(config.database) as database:
        await workers.register(database)
    assert (await examine())[1]["✓ Workers"] == "1 running"
