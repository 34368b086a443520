"""The example in docs/adding-a-provider.md, with nothing but its row."""

from typing import get_args

import pytest

from agent.providers.endpoint import APP_SERVER
from agent.providers.model import WIRES
from gateway.config.models import ApiMode
from gateway.config.platforms import PLATFORMS
from tests.fakes.checkout import Checkout, python_listings
from tests.support import threadkeep

KEY = "sk-acme-0123456789"


@pytest.fixture
def acme(model, tmp_path, monkeypatch):
    [row] = python_listings("adding-a-provider.md")
    row = row.replace("https://api.acme.example", model.url)
    checkout = Checkout(tmp_path / "checkout", monkeypatch)
    checkout.add_row("agent/providers/servers.py", "PROVIDERS", row)
    model.keys = {KEY}
    model.windows = {"acme-large": 100_000, "acme-small": 100_000}


@pytest.mark.parametrize(
    ("settings", "variables", "asked"),
    [
        ("", f"ACME_API_KEY={KEY}", "acme-large"),
        ("model: {default: acme-small}", f"NOUS_API_KEY=n\nACME_API_KEY={KEY}", "acme-small"),
        (f"model: {{api_key: {KEY}}}", "", "acme-large"),
    ],
)
async def test_auto_picks_it_by_its_key_and_it_answers(
    home, model, acme, settings, variables, asked
):
    home.config_file.write_text(settings)
    home.env_file.write_text(variables)
    assert (await threadkeep("chat", given="hi")).out == "re: hi\n"
    assert model.turns[0].body["model"] == asked


async def test_setup_offers_it_and_the_settings_accept_it(home, acme):
    answers = ["acme", KEY, "", *[""] * len(PLATFORMS)]
    ran = await threadkeep("setup", given="\n".join(answers) + "\n")
    assert "custom, acme)" in ran.out and "✓ acme-large answers." in ran.out
    assert home.read_env() == {"ACME_API_KEY": KEY}
    assert (await threadkeep("config", "get", "model.provider")).out == "acme\n"
    misspelt = await threadkeep("config", "set", "auxiliary.compression.provider", "acmee")
    assert "Did you mean `acme`?" in misspelt.err


def test_the_settings_accept_every_wire_protocol():
    assert set(get_args(ApiMode)) == {"auto", APP_SERVER, *WIRES}
