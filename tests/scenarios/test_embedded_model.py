"""A real model, too small to be any good, proves the plumbing. Run by `make test-embedded`."""

import json
from types import SimpleNamespace

import pytest

from agent.providers import embedded
from tests.support import open_desk, prose, query, threadkeep

pytestmark = [pytest.mark.embedded, pytest.mark.timeout(900)]


async def test_with_no_key_the_chat_falls_back_to_the_small_model_and_outlives_its_window(home):
    settings = {"default": str(home.path / "no-such-model"), "context_length": 3_072}
    brief = {"compression": {"background": False}, "memory": {"facts": False}}
    home.config_file.write_text(json.dumps({"model": settings} | brief))
    lines = [f"Here is a list: {prose(420, n)}. Say only OK." for n in range(6)]
    ran = await threadkeep("chat", given="\n".join([*lines, "/status"]))

    assert ran.code == 0 and f"Using {embedded.FALLBACK_MODEL} instead" in ran.err
    assert "⚠️" not in ran.out and "Window: 3,072" in ran.out
    assert ran.out.count("so I chat without them") == 1
    replies = "SELECT count(*) FROM messages WHERE role = 'assistant' AND coalesce(original_id, origin) IS NULL"
    assert query(home, replies)[0][0] >= 6
    assert query(home, "SELECT compactions FROM sessions")[0][0] >= 1


async def test_a_model_that_does_not_fit_in_memory_gives_way(home, monkeypatch):
    (large := home.path / "large").mkdir()
    with (large / "model.safetensors").open("wb") as weights:
        weights.truncate(2 * 10**9)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=3 * 10**9))
    home.config_file.write_text(json.dumps({"model": {"provider": "local", "default": str(large)}}))
    async with open_desk(home.load()) as desk:
        assert any("does not fit in memory" in line for line in desk.banner)
        assert f"Model: {embedded.FALLBACK_MODEL} (local)" in desk.banner
