"""Addresses, in the forms in which people paste them."""

import pytest

from gateway.config.problems import ConfigError
from gateway.models.addresses import read_azure_address, read_ollama_host, read_server_address

AZURE = "https://acme.openai.azure.com"


@pytest.mark.parametrize(
    ("typed", "deployment"),
    [
        (AZURE, ""),
        ("acme.openai.azure.com/", ""),
        (f"{AZURE}/openai/v1/", ""),
        (f"{AZURE}/openai/responses?api-version=2025-04-01-preview", ""),
        (f"{AZURE}/models/chat/completions?api-version=2024-05-01-preview", ""),
        (f"{AZURE}/api/projects/first", ""),
        (f"{AZURE}/openai/deployments/my-gpt/chat/completions?api-version=2025-01-01", "my-gpt"),
    ],
)
def test_each_form_in_azures_portal_leads_to_the_same_api(typed, deployment):
    assert read_azure_address(typed) == (f"{AZURE}/openai/v1", deployment)


@pytest.mark.parametrize("typed", ["", "0123456789abcdef", "https://[oops"])
def test_what_is_no_azure_address_is_refused_unquoted(typed):
    with pytest.raises(ConfigError, match=r"^Azure needs an address.*portal\.$"):
        read_azure_address(typed)


@pytest.mark.parametrize(
    ("value", "address"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":5000", "http://127.0.0.1:5000/v1"),
        ("[::]:5000", "http://127.0.0.1:5000/v1"),
        ("::1", "http://[::1]:11434/v1"),
        ("box", "http://box:11434/v1"),
        ("https://me:secret@box/ollama/", "https://box/ollama/v1"),
        ("box:port", ""),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(value, address):
    assert read_ollama_host(value) == address


@pytest.mark.parametrize("typed", ["box:8080/v1", "http://box:8080/v1/chat/completions"])
def test_a_servers_address_may_lack_its_scheme_or_name_a_request(typed):
    assert read_server_address(typed) == "http://box:8080/v1"
