"""A copy of the source, for a test to edit as a contributor who follows the docs would."""

import os
import re
import shutil

from tests.support import ROOT


def python_listings(page):
    """The Python listings on a page of the docs, in order."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


class Checkout:
    """A copy of the packages, which the `threadkeep` command then runs in place of the original."""

    def __init__(self, path, monkeypatch):
        self.path = path
        for package in ("agent", "gateway", "migrations"):
            shutil.copytree(ROOT / package, path / package)
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)

    def add_row(self, file, table, row):
        """Put a row last in the list that a table is made from."""
        source = (self.path / file).read_text(encoding="utf-8")
        end = source.index("    ]\n}", source.index(f"\n{table} = {{"))
        (self.path / file).write_text(source[:end] + row + source[end:], encoding="utf-8")
