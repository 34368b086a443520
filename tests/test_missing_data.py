"""A run says which checks it left out for want of data."""

import os
import sys

import pytest

from tests.fakes import specs
from tests.missing_data import VOCABULARY, require_vocabulary
from tests.support import ROOT, execute

FILES = ["a.json", "b.json", "telegram-bot-api-spec/api.json", "discord-api-spec/openapi.json"]
SAMPLE = """
import pytest
from tests.missing_data import needs_data

@needs_data("a.json", "b.json")
@pytest.mark.parametrize("case", [1, 2])
def test_with_data(case): ...

@pytest.mark.skip("for another reason")
def test_other(): ...

async def test_one_platform(telegram): ...

async def test_both_platforms(telegram, discord): ...
"""


async def run_sample(folder, files, *options):
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    (folder / "test_sample.py").write_text(SAMPLE)
    outside = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment = outside | {"THREADKEEP_TEST_DATA": str(folder), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.conftest", "-p", "no:simcord"]
    ran = await execute(*command, "--asyncio-mode=auto", *options, cwd=folder, env=environment)
    assert ran.code == 0, ran.out + ran.err
    return ran.out


@pytest.mark.parametrize("workers", [0, 1])
async def test_the_summary_names_each_check_and_its_missing_file(tmp_path, workers):
    out = await run_sample(tmp_path, ["a.json"], f"--numprocesses={workers}")
    assert out.partition("for want of data")[2].splitlines()[1:-1] == [
        "Skipped, as the public data is not here: b.json",
        "  test_sample.py::test_with_data (2 cases)",
        "Not checked in 1 of the tests, requests against Discord's API: discord-api-spec/openapi.json",
        "Not checked in 2 of the tests, requests against Telegram's API: telegram-bot-api-spec/api.json",
        "Set THREADKEEP_TEST_DATA to a folder with these files. The docs list their sources.",
    ]


async def test_there_is_no_summary_when_nothing_is_missing(tmp_path):
    out = await run_sample(tmp_path, FILES)
    assert "4 passed, 1 skipped" in out
    assert "data" not in out.lower()


@pytest.mark.parametrize(
    ("everything", "outcome"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)]
)
def test_a_missing_vocabulary_skips_unless_everything_has_to_run(
    monkeypatch, tmp_path, everything, outcome
):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(specs, "DATA", tmp_path)
    monkeypatch.setenv("THREADKEEP_TEST_EVERYTHING", everything)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match=VOCABULARY) as raised:
        require_vocabulary()
    assert raised.type is outcome
