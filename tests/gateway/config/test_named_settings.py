"""`config get` and `set`, and errors, where the owner chooses the names."""

import pytest

from gateway.config.editing import get_setting, set_setting
from gateway.config.models import NamedModel
from gateway.config.problems import ConfigError


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [
        ("models.fast.temperature", "0.2", 0.2),
        ("models.GPT-5.5.prices.input", "$3", 3),
        ("models.fast.default", "small", "small"),
        ("models.token.max_tokens", "9", 9),
        ("models.fast.api_key", "a", "[REDACTED]"),
        ("model.extra_headers.X-Foo", "7", "[REDACTED]"),
        ("model.extra_headers", "{X-Foo: a}", {"X-Foo": "[REDACTED]"}),
        ("model.extra_body.a", "40", 40),
        ("model.extra_body.a.b", "false", False),
        ("models.fast.extra_body", '{"a": [1, null]}', {"a": [1, None]}),
        ("chat.persona", "{Be: brief}", "{Be: brief}"),
    ],
)
def test_what_is_set_can_be_read_and_removed(home, name, text, shown):
    set_setting(home, name, text)
    assert get_setting(home, name) == shown
    set_setting(home, name, "null")
    assert get_setting(home, name) != shown


def test_a_model_is_changed_under_the_spelling_that_the_file_has(home):
    home.config_file.write_text("models:\n  My.Big:\n    default: a  # Mine.\n")
    set_setting(home, "models.my.big.model", "b")
    set_setting(home, "models.other.temperature", "null")
    assert home.config_file.read_text() == "models:\n  My.Big:\n    default: b  # Mine.\n"
    set_setting(home, "models.Fast", "{model: c, prices: {input: 1}, temperature: null}")
    assert get_setting(home, "models.fast")["prices"]["input"] == 1
    set_setting(home, "models.my.big", "null")
    with pytest.raises(ConfigError, match="there are: fast"):
        get_setting(home, "models.gone.model")


@pytest.mark.parametrize(
    ("wrong", "right"),
    [("temprature", "temperature"), ("prices.inptu", "prices.input"), ("input", "prices.input")],
)
def test_a_misspelling_under_a_model_gets_a_suggestion(home, wrong, right):
    meant = f"Did you mean `models.glm-5.2.{right}`"
    with pytest.raises(ConfigError, match=meant):
        set_setting(home, f"models.glm-5.2.{wrong}", "1")
    section, _, key = wrong.rpartition(".")
    entry = f"{{{section}: {{{key}: 1}}}}" if section else f"{{{key}: 1}}"
    home.config_file.write_text(f"models: {{glm-5.2: {entry}}}")
    with pytest.raises(ConfigError, match=meant):
        home.load()


@pytest.mark.parametrize(
    "text",
    [
        "model: {extra_headers: 'Authorization: hush'}",
        "model: {extra_headers: {Authorization:hush}}",
        "model: {extra_headers: {X-Key: [hush]}}",
        "model: {extra_headers: {X-Key: hushé}}",
        "model: {extra_body: {key: hush, model: a}}",
        "model: {extra_header: {X-Key: hush}}",
        "models: [{api_key: hush}]",
        "models: {a: hush}",
        "models: {a: {api_key hush}}",
        "models: {a: {model: {api_key: hush}}}",
        "models: {default: {api_key: hush}}",
        "models: {a: {base_url: 'ftp://me:hush-hush@host'}}",
    ],
)
def test_an_error_quotes_no_secret(home, text):
    home.config_file.write_text(text)
    with pytest.raises(ConfigError) as raised:
        home.load()
    assert "hush" not in str(raised.value)


def test_blanks_under_a_model_mean_the_default(home):
    blank = "{provider: , api_key: '', tools: ' ', prices: {input: ''}, extra_headers: {X-A: }}"
    home.config_file.write_text(f"models:\n  a: {blank}\n  b:\n  c: {{extra_body: {{x: null}}}}")
    a, b, c = home.load().settings.models.values()
    assert a.model_dump() == b.model_dump() == NamedModel().model_dump()
    assert c.extra_body == {"x": None}
