"""`${NAME}` in the settings."""

import pytest

from agent.redaction import hide_known
from gateway.config.editing import get_setting, set_setting
from gateway.config.home import Home
from gateway.config.problems import ConfigError
from gateway.ops.importing.hermes_settings import bring_settings
from tests.fakes.models import KEY
from tests.support import threadkeep


def load(home, text, env=""):
    home.config_file.write_text(text)
    home.env_file.write_text(env)
    return home.load()


def test_any_setting_is_filled_in(home, monkeypatch):
    monkeypatch.setenv("HOST", "mine.test")
    text = """
model:
  api_key: ${my_key}
  base_url: http://${env:HOST}:${PORT:-8080}/v1
  max_tokens: ${N}
  fallbacks: [${HOST}, b-${N}]
  extra_headers: {X-Count: ${N}, Authorization: Bearer ${MY_KEY}, X-Url: http://${HOST}/a}
  extra_body: {deep: {top_k: "${N}", stop: ["${HOST}"]}}
mcp_servers:
  a: {command: run, args: ["${LIST}", "$${N}"]}
  b: {command: run, args: "${LIST}"}
"""
    settings = load(home, text, 'MY_KEY=filled-in-key\nN=40\nHOST=saved\nLIST=["${N}"]').settings
    model = settings.model
    assert (model.api_key, model.base_url) == ("filled-in-key", "http://mine.test:8080/v1")
    assert (model.max_tokens, model.fallbacks) == (40, ["mine.test", "b-40"])
    assert list(model.extra_headers.values()) == [
        "40",
        "Bearer filled-in-key",
        "http://mine.test/a",
    ]
    assert model.extra_body == {"deep": {"top_k": 40, "stop": ["mine.test"]}}
    assert settings.mcp_servers["a"].args == ['["${N}"]', "${N}"]
    assert settings.mcp_servers["b"].args == ["${N}"]


def test_an_unset_name_is_one_line_unless_the_setting_is_overridden(home):
    with pytest.raises(
        ConfigError, match=r"`model.max_tokens` refers to \$\{N\}.* Set N in"
    ) as raised:
        load(home, "model:\n  max_tokens: ${N}")
    assert "\n" not in str(raised.value)
    assert load(home, "telegram:\n  token: ${GONE}", "TELEGRAM_BOT_TOKEN=a").settings.telegram.token


def test_free_text_that_names_no_variable_still_starts(home):
    text = """
chat: {persona: "Greet with ${user}, ${a.b} or ${"}
mcp_servers:
  a: {command: run, args: ["${workspaceFolder}", "Auth: ${OWN}"], env: {OWN: its}}
"""
    config = load(home, text, "OWN=ours")
    assert config.settings.chat.persona == "Greet with ${user}, ${a.b} or ${"
    assert config.settings.mcp_servers["a"].args == ["${workspaceFolder}", "Auth: ${OWN}"]
    assert ["stays as it is written" in line for line in config.warnings] == [True, True]


@pytest.mark.parametrize(
    "name",
    [
        "model.max_tokens",
        "model.provider",
        "model.base_url",
        "telegram.owners",
        "discord.allowed_roles",
        "models.a",
        "model.prices",
    ],
)
@pytest.mark.parametrize("value", ["hush it's hush", "http://a:hush"])
def test_an_error_never_shows_what_was_filled_in(home, name, value):
    section, key = name.split(".")
    with pytest.raises(ConfigError) as loading:
        load(home, f"{section}:\n  {key}: ${{V}}", f'V="{value}"')
    with pytest.raises(ConfigError) as setting:
        set_setting(home, name, "${V}")
    for error in (loading.value, setting.value):
        assert name in str(error) and "hush" not in str(error)


def test_a_secret_is_masked_wherever_it_is_filled_in(home):
    text = "mcp_servers: {a: {command: run, args: ['--with=${A_TOKEN}', '${PLACE}']}}"
    load(home, text, "A_TOKEN=hidden-in-args\nPLACE=/srv/notes")
    assert hide_known("hidden-in-args /srv/notes") == "[REDACTED] /srv/notes"
    assert get_setting(home, "mcp_servers.a.args") == ["--with=[REDACTED]", "/srv/notes"]


def test_config_set_stores_the_reference(home):
    load(home, "model: {fallbacks: [${N}]}  # Mine.", "N=4096")
    assert set_setting(home, "model.max_tokens", "${N}") == []
    assert set_setting(home, "models.a", "{max_tokens: ${N}, extra_body: {b: ${N}}}") == []
    [warning] = set_setting(home, "model.temperature", "${LATER}")
    written = home.config_file.read_text()
    assert "LATER" in warning and written.count("${N}") == 4 and "4096" not in written
    home.write_env({"LATER": "0.5"})
    assert get_setting(home, "model.temperature") == 0.5 and "# Mine." in written


async def test_setup_keeps_the_references(home, model):
    text = "model:\n  provider: custom\n  base_url: ${URL}\n  api_key: ${MY_KEY}\n  default: old\n"
    load(home, text, f"URL={model.url}\nMY_KEY={KEY}")
    await threadkeep("setup", given="\n\n\nfake-model\n\n\n")
    assert home.config_file.read_text() == text.replace("old", "fake-model")


def test_an_import_brings_the_variables_that_its_settings_need(home, tmp_path):
    (theirs := Home(tmp_path / "hermes")).create()
    theirs.config_file.write_text(
        "model:\n  api_key: ${MY_KEY}\n  max_tokens: ${N}\n  extra_headers: {X-A: '${ODD}'}\n"
        "  prices: {input: 2}\n  extra_body: {a: {b: 1}}\nagent: {reasoning_effort: high}\n"
    )
    theirs.env_file.write_text('MY_KEY=their-own-key\nN=900\nODD="it\'s #1 \\\\n"\nOTHER=1')
    said = "\n".join(bring_settings(theirs, home))
    model = home.load().settings.model
    assert (model.api_key, model.max_tokens, model.prices.input) == ("their-own-key", 900, 2)
    assert (model.extra_headers, model.extra_body) == ({"X-A": "it's #1 \\n"}, {"a": {"b": 1}})
    assert model.reasoning_effort == "high" and home.read_env().keys() == {"MY_KEY", "N", "ODD"}
    assert "their-own-key" not in said + home.config_file.read_text()


def test_names_that_only_resemble_a_secrets_are_not_masked(home, monkeypatch):
    monkeypatch.setenv("AUTHOR", "Ursula Le Guin")
    home.config_file.write_text(
        "chat: {persona: 'You help ${AUTHOR}.'}\nmodel: {extra_body: {prompt_cache_key: the-family}}"
    )
    home.load()
    assert hide_known("Ursula Le Guin, the-family") == "Ursula Le Guin, the-family"


def test_a_secret_is_not_filled_into_the_persona(home):
    home.env_file.write_text("MY_KEY=not-for-the-model")
    home.config_file.write_text("chat: {persona: 'Write ${MY_KEY} in examples.'}")
    config = home.load()
    assert config.settings.chat.persona == "Write ${MY_KEY} in examples."
    assert "may be a secret" in config.warnings[0]


def test_a_key_that_is_a_variable_without_braces_is_refused(home):
    home.config_file.write_text("model: {api_key: $MY_KEY}")
    with pytest.raises(ConfigError, match="braces"):
        home.load()
