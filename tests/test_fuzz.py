"""Whatever our parsers are given, they give a result or an error in plain words."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.errors import ThreadkeepError
from agent.history.repair import repair
from agent.providers.errors import ProviderError, classify
from gateway.config.schema import setting_names
from gateway.media.limits import MAX_TEXT_CHARS
from gateway.platforms.markup.entities import render_for_telegram
from gateway.reports.recording import read_recording
from tests.fakes.telegram import complaint_about
from tests.support import configure, open_desk

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12)


def values(*words):
    leaves, keys = SCALARS | st.sampled_from(words), st.sampled_from(words)
    return st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8
    )


def soup(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map("".join)


@given(st.sampled_from(setting_names()), values("off", "a,b", "http://[", "1e9k", "../x", "url"))
def test_any_value_of_any_setting(home, name, value):
    for key in reversed(name.split(".")):
        value = {key: value}
    home.config_file.write_text(json.dumps(value))
    try:
        home.load()
    except ThreadkeepError as error:
        assert "config.yaml" in str(error)


@given(
    soup(
        "model",
        "default",
        ": ",
        "\n",
        "  ",
        "\t",
        "- ",
        *"[]{}'\"#?|",
        "&a ",
        "*a",
        "!!int ",
        "<<",
        "2026-13-45",
        "0x",
    )
)
def test_any_config_text(home, text):
    home.config_file.write_text(text)
    try:
        home.load()
    except ThreadkeepError as error:
        assert "config.yaml" in str(error)


@given(soup("export ", "TELEGRAM_BOT_TOKEN", "openai_api_key", *"='\"#\\ \r\n\0\ufeffé", "1:a"))
def test_any_dot_env_text(home, text):
    home.env_file.write_text(text, encoding="utf-8")
    try:
        home.load()
    except ThreadkeepError as error:
        assert ".env" in str(error)


@given(soup(*"`*_~[]()<>|#-!\\\n 1.&;😀", "```", "    ", "http://a", "\n\n"), st.integers(1, 60))
def test_any_markdown(text, times):
    for part, entities in render_for_telegram(text * times, 200):
        assert complaint_about(part, entities) is None


_FIELDS = ("content", "tool_calls", "tool_call_id", "function_call", "timestamp", "name")
_MESSAGE = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"])},
    optional={"content": st.text(max_size=5)},
)
_ODD = st.dictionaries(
    st.sampled_from(_FIELDS), values("function", "name", "arguments", "id", "text"), max_size=1
)


@given(st.lists(st.builds(dict.__or__, _MESSAGE, _ODD), max_size=5))
def test_any_transcript(tmp_path, messages):
    (file := tmp_path / "chat.json").write_text(json.dumps(messages))
    try:
        read = read_recording(file).messages
        assert read == repair(read)
    except ThreadkeepError as error:
        assert "chat.json" in str(error)


@given(
    st.none() | st.integers(400, 599),
    values("error", "message", "type", "code", "metadata", "raw", "n_ctx"),
    st.text(max_size=9),
)
def test_any_error_from_a_model_server(status, body, wait):
    assert isinstance(classify("It", status, body, {"retry-after": wait}), ProviderError)


@pytest.mark.parametrize("opening", ["[", '{"a": '])
def test_deep_nesting_is_refused(home, opening):
    home.config_file.write_text(opening * 20_000)
    for read in (home.load, lambda: read_recording(home.config_file)):
        with pytest.raises(ThreadkeepError, match="nested too deeply"):
            read()


async def test_an_oversized_message_is_refused_at_once(home, model):
    async with open_desk(configure(home, model)) as desk:
        assert "Send it as a file" in await desk.ask("x" * (MAX_TEXT_CHARS + 1))
    assert model.requests == []
