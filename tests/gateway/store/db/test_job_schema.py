"""Procrastinate's tables are created once, so its version may not drift from theirs."""

import tomllib
from importlib.metadata import version
from pathlib import Path

from procrastinate.schema import SchemaManager

from tests.support import ROOT

LAST_APPLIED = "03.04.00_50_post_add_retry_failed_job_procedure.sql"


def test_procrastinate_is_pinned_to_the_schema_that_databases_have():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    pin = f"procrastinate=={version('procrastinate')}"
    assert pin in project["optional-dependencies"]["postgres"]

    scripts = Path(SchemaManager.get_migrations_path()).glob("*.sql")
    newer = sorted(script.name for script in scripts if script.name > LAST_APPLIED)
    assert newer == [], "Run these in a migration of ours, and then change LAST_APPLIED."
