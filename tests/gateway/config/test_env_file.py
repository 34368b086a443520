"""Writing to .env, in every form in which it can be read."""

import pytest

from gateway.config.problems import ConfigError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_variable_is_replaced_in_any_case_and_the_rest_is_kept(home, encoding):
    text = "openai_api_key=old\r\n# Café\r\nOPENAI_API_KEY=older\r\nOTHER='a b'"
    home.env_file.write_bytes(text.encode(encoding))
    home.env_file.chmod(0o644)
    home.write_env({"OPENAI_API_KEY": "new", "TELEGRAM_BOT_TOKEN": "1:a"})
    assert home.env_file.read_bytes().decode() == (
        "openai_api_key=new\n# Café\nOPENAI_API_KEY=new\nOTHER='a b'\nTELEGRAM_BOT_TOKEN=1:a\n"
    )
    assert home.env_file.stat().st_mode & 0o777 == 0o600


def test_a_linked_file_is_written_through_its_link(home, tmp_path):
    (tmp_path / "secrets").write_text("OTHER=1\n")
    home.env_file.symlink_to(tmp_path / "secrets")
    home.write_env({"OPENAI_API_KEY": "k"})
    assert home.env_file.is_symlink()
    assert (tmp_path / "secrets").read_text() == "OTHER=1\nOPENAI_API_KEY=k\n"


def test_a_file_that_cannot_be_written_is_named(home, tmp_path):
    home.env_file.symlink_to(tmp_path / "missing/secrets")
    with pytest.raises(ConfigError, match=r"\.env cannot be written"):
        home.write_env({"OPENAI_API_KEY": "k"})
