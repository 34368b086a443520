"""Tests that need data from outside the repository, and the summary of what a run lacked.

A test that cannot run without a file is marked with `needs_data`. One that runs but checks less
calls `note_unchecked`. Both travel in the test's report, so they also arrive from xdist's workers.
"""

import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from tests.fakes import specs

VOCABULARY = "tiktoken/fb374d419588a4632f3f557e76b4b70aebbca790"  # o200k_base
_SKIP_REASON = "the public data is not here"
_UNCHECKED = "unchecked for want of data"


def needs_data(*names):
    """A mark that skips the test unless all these files are in the data folder."""
    missing = [name for name in names if not (specs.DATA / name).exists()]
    return pytest.mark.skipif(bool(missing), reason=f"{_SKIP_REASON}: {', '.join(missing)}")


def note_unchecked(request, what, name):
    """Record that this test does not check `what`, if the file is not in the data folder."""
    if not (specs.DATA / name).exists():
        request.node.user_properties.append((_UNCHECKED, f"{what}: {name}"))


def require_vocabulary():
    """The vocabulary's file: in the venv, where `make test` puts it, or in the data folder."""
    for folder in (Path(sys.prefix), specs.DATA):
        if (folder / VOCABULARY).exists():
            return folder / VOCABULARY
    if os.environ.get("THREADKEEP_TEST_EVERYTHING"):
        pytest.fail(f"{VOCABULARY} is missing. `make vocabulary` installs it.")
    pytest.skip(f"{_SKIP_REASON}: {VOCABULARY} (or run `make vocabulary`)")


def write_summary(terminal):
    """Name the checks that were left out for want of data, if there were any."""
    lines = [*_list_skipped(terminal), *_list_unchecked(terminal)]
    if not lines:
        return
    terminal.section("checks left out for want of data", yellow=True)
    for line in lines:
        terminal.line(line)
    terminal.line(
        "Set THREADKEEP_TEST_DATA to a folder with these files. The docs list their sources."
    )


def _list_skipped(terminal):
    tests_by_reason = defaultdict(Counter)
    for report in terminal.stats.get("skipped", []):
        _, _, message = report.longrepr
        reason = message.removeprefix("Skipped: ")
        if reason.startswith(_SKIP_REASON):
            tests_by_reason[reason][report.nodeid.partition("[")[0]] += 1
    for reason, tests in sorted(tests_by_reason.items()):
        yield f"Skipped, as {reason}"
        for test, cases in sorted(tests.items()):
            yield f"  {test} ({cases} cases)" if cases > 1 else f"  {test}"


def _list_unchecked(terminal):
    counts = Counter(
        what
        for report in [*terminal.stats.get("passed", []), *terminal.stats.get("failed", [])]
        for key, what in report.user_properties
        if key == _UNCHECKED
    )
    for what, tests in sorted(counts.items()):
        yield f"Not checked in {tests} of the tests, {what}"
