import pytest
from ruamel.yaml import YAML

from gateway.config.editing import get_setting, set_setting
from gateway.config.problems import ConfigError
from gateway.config.schema import Settings
from gateway.models.endpoints import chosen_endpoint, main_endpoint, summary_endpoint

DEFAULTS = """
model: {provider: auto, default: null, base_url: null, api_key: null, api_mode: auto, context_length: null}
telegram: {token: null, allowed_users: [], base_url: null, base_file_url: null}
discord: {token: null, allowed_users: [], base_url: null, gateway_url: null}
context: {engine: compressor}
compression: {enabled: true, threshold: 0.50, model_thresholds: {}, small_context_floor: 0.75,
  target_ratio: 0.20, tail_mode: lean, protect_last_n: 20, min_tail_user_messages: 1, in_place: true,
  background: true, codex_gpt55_autoraise: true, codex_gpt55_autoraise_notice: true,
  codex_app_server_auto: native, codex_responses_native: false, codex_responses_compact_threshold: 200000}
auxiliary: {compression: {model: null, provider: auto, base_url: null, api_key: null,
  context_length: null, allow_small_context: false}}
prompt_caching: {cache_ttl: null}
"""


def load(home, text="", env=""):
    home.config_file.write_text(text)
    home.env_file.write_text(env)
    return home.load()


def test_the_defaults(home):
    assert load(home).settings == load(home, DEFAULTS).settings == Settings()
    for section, values in YAML(typ="safe").load(DEFAULTS).items():
        assert values.items() <= Settings().model_dump()[section].items()


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (
            "compression: {treshold: 0.6}",
            "`compression.treshold` is not a setting. Did you mean `compression.threshold`?",
        ),
        ("compresion: {threshold: 0.6}", "Did you mean `compression`?"),
        ("threshold: 0.6", "Did you mean `compression.threshold`?"),
        ("compression: {treshold: null}", "Did you mean `compression.threshold`?"),
        ("model: {provider: antropic}", "Did you mean `anthropic`?"),
        ("model: gpt-5.5", "`model` is a section"),
        ("compression: {threshold: 0}", "greater than 0"),
        ("compression: {threshold: 50}", "less than or equal to 1"),
        ("compression: {target_ratio: 0.09}", "`compression.target_ratio` cannot be 0.09"),
        ("compression: {target_ratio: 0.81}", "`compression.target_ratio` cannot be 0.81"),
        ("compression: {protect_last_n: 0}", "`compression.protect_last_n` cannot be 0"),
        ("prompt_caching: {cache_ttl: 2h}", "'5m' or '1h'"),
        ("telegram: {allowed_users: ['Ada Lovelace']}", "is a display name"),
        ("telegram: {allowed_users: ['+447700900123']}", "is a phone number"),
        ("telegram: {allowed_users: [-100123]}", "under `allowed_chats`"),
        ("telegram: {allowed_users: '*'}", "neither an id nor a username"),
        ("discord: {allowed_roles: [crew]}", "not a numeric id"),
        ("chat: {timezone: Europe/Londn}", "such as Europe/London"),
        ("model: {base_url: 'localhost:11434'}", "full address"),
        ("model:\n\tdefault: x", "line 2"),
        ("- a list", "expected `name: value`"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file_and_a_cure(home, text, told):
    with pytest.raises(ConfigError) as raised:
        load(home, text)
    assert str(home.config_file) in str(raised.value) and told in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "model: {api_key: 'very secret'}",
        "model:\n  api_key: secret1\n  api_key: secret2",
        "model: {api_key: secret",
    ],
)
def test_an_error_never_repeats_a_secret(home, text):
    with pytest.raises(ConfigError) as raised:
        load(home, text)
    assert "secret" not in str(raised.value).replace(str(home.path), "")


@pytest.mark.parametrize("written", ["off", "false", "'off'", "OFF"])
def test_a_bare_off_means_off(home, written):
    settings = load(home, f"compression: {{codex_app_server_auto: {written}}}").settings
    assert settings.compression.codex_app_server_auto == "off"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(home, encoding):
    home.config_file.write_bytes(
        "model:\r\n  provider: OpenAI\r\ndiscord:\r\n  allowed_users: 7\r\n".encode(encoding)
    )
    home.env_file.write_bytes(
        'export OPENAI_API_KEY = "k1" # mine\r\ntelegram_allowed_users=1, 2\r\n'.encode(encoding)
    )
    config = home.load()
    assert (main_endpoint(config).provider, main_endpoint(config).api_key) == ("openai", "k1")
    assert (config.settings.telegram.allowed_users, config.settings.discord.allowed_users) == (
        ["1", "2"],
        ["7"],
    )


def test_the_environment_beats_dot_env_which_beats_the_config(home, monkeypatch):
    text, env = "telegram: {token: one}", "TELEGRAM_BOT_TOKEN=two"
    assert load(home, text, env).settings.telegram.token == "two"
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", "three")
    assert load(home, text, env).settings.telegram.token == "three"


def test_mistakes_in_dot_env_are_named_too(home):
    assert "Did you mean `ANTHROPIC_API_KEY`?" in load(home, env="ANTROPIC_API_KEY=k").warnings[0]
    with pytest.raises(ConfigError, match=r"\.env, line 3"):
        load(home, env="A=1\n\nOPENAI_API_KEY: k")
    with pytest.raises(ConfigError, match=r"TELEGRAM_ALLOWED_USERS in .*\.env"):
        load(home, env="TELEGRAM_ALLOWED_USERS=ada!")


def test_setting_a_value_keeps_comments_and_other_settings(home):
    load(home, "# Mine.\ncompression:\n  threshold: 0.6  # tuned\n  in_place: false\n")
    set_setting(home, "compression.threshold", "0.7")
    set_setting(home, "compression.model_thresholds.glm-5.2", "0.4")
    set_setting(home, "telegram.allowed_users", "1,2")
    set_setting(home, "model.default", "007")
    set_setting(home, "compression.in_place", "null")
    assert all(comment in home.config_file.read_text() for comment in ("# Mine.", "# tuned"))
    settings = home.load().settings
    assert (settings.compression.threshold, settings.compression.in_place) == (0.7, True)
    assert (settings.telegram.allowed_users, settings.model.default) == (["1", "2"], "007")
    assert get_setting(home, "compression.model_thresholds.glm-5.2") == 0.4


def test_a_refused_value_changes_nothing_and_a_broken_file_can_be_mended(home):
    home.config_file.write_text(
        broken := "compression: {threshold: 7, treshold: 1, protect_last_n: 0}\n"
    )
    with pytest.raises(ConfigError, match="cannot be"):
        set_setting(home, "compression.threshold", "8")
    assert home.config_file.read_text() == broken
    set_setting(home, "compression.threshold", "0.5")
    set_setting(home, "compression.treshold", "null")
    set_setting(home, "compression.protect_last_n", "5")
    assert home.load().settings.compression.protect_last_n == 5


def test_secrets_are_saved_privately_and_shown_masked(home):
    set_setting(home, "model.api_key", "sk-ant-hush-hush")
    assert home.config_file.stat().st_mode & 0o777 == 0o600
    assert get_setting(home, "model.api_key") == "[REDACTED]"
    assert "hush-hush" not in str(get_setting(home, None))


@pytest.mark.parametrize(
    ("text", "env", "expected"),
    [
        (
            "",
            "ANTHROPIC_API_KEY=a",
            ("anthropic", "anthropic_messages", "https://api.anthropic.com/v1", "a"),
        ),
        ("", "OPENAI_API_KEY=o", ("openai", "codex_responses", "https://api.openai.com/v1", "o")),
        (
            "",
            "OPENROUTER_API_KEY=r",
            ("openrouter", "chat_completions", "https://openrouter.ai/api/v1", "r"),
        ),
        (
            "",
            "NOUS_API_KEY=n",
            ("nous", "chat_completions", "https://inference-api.nousresearch.com/v1", "n"),
        ),
        (
            "model: {default: gpt-5.5}",
            "ANTHROPIC_API_KEY=a\nOPENAI_API_KEY=o",
            ("openai", "codex_responses", "https://api.openai.com/v1", "o"),
        ),
        (
            "model: {api_key: sk-ant-1}",
            "",
            ("anthropic", "anthropic_messages", "https://api.anthropic.com/v1", "sk-ant-1"),
        ),
        (
            "model: {default: qwen3, base_url: 'http://localhost:1'}",
            "OPENAI_API_KEY=o",
            ("custom", "chat_completions", "http://localhost:1/v1", ""),
        ),
        (
            "model: {default: 'gpt-oss:20b', base_url: 'http://localhost:1'}",
            "OPENAI_API_KEY=o",
            ("custom", "chat_completions", "http://localhost:1/v1", ""),
        ),
    ],
)
def test_the_provider_follows_from_the_key(home, text, env, expected):
    endpoint = main_endpoint(load(home, text, env))
    assert (endpoint.provider, endpoint.api_mode, endpoint.base_url, endpoint.api_key) == expected
    assert endpoint.model


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "ANTHROPIC_API_KEY"),
        ("model: {provider: nous}", "NOUS_API_KEY"),
        ("model: {provider: custom}", "model.base_url"),
    ],
)
def test_what_is_missing_is_named(home, text, told):
    with pytest.raises(ConfigError, match=told):
        main_endpoint(load(home, text))


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ("{}", None),
        ("{model: small}", ("anthropic", "small", "a")),
        ("{model: small, base_url: 'http://localhost:1'}", ("custom", "small", "")),
        ("{provider: openai}", ("openai", "gpt-5.6-terra", "o")),
    ],
)
def test_the_summariser_defaults_to_the_main_provider(home, section, expected):
    config = load(
        home, f"auxiliary: {{compression: {section}}}", "ANTHROPIC_API_KEY=a\nOPENAI_API_KEY=o"
    )
    found = summary_endpoint(config, main_endpoint(config))
    assert (found and (found.provider, found.model, found.api_key)) == expected


def test_a_chats_choice_may_name_a_provider(home):
    config = load(home, env="ANTHROPIC_API_KEY=a\nOPENAI_API_KEY=o")
    main = main_endpoint(config)
    assert chosen_endpoint(config, main, "openai:gpt-5.5").api_key == "o"
    assert chosen_endpoint(config, main, "qwen3:8b").model == "qwen3:8b"
