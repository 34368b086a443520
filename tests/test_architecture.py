"""Rules of structure that import-linter cannot hold."""

import ast
import re
import sys
import tomllib
from dataclasses import fields
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from agent.session.state import SessionState
from tests.support import ROOT

OWNERS = {
    "meter": "agent/context/context.py",
    "cache": "agent/context/context.py",
    "server": "agent/context/context.py",
    "notices": "agent/context/context.py",
    "backoff": "agent/context/throttle.py",
    "loop_guard": "agent/loop.py",
    "codex": "agent/codex/agent.py",
    "fallback": "gateway/conversation/fallback.py",
}


def sources(*folders):
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    return {file.relative_to(ROOT).as_posix(): file.read_text(encoding="utf-8") for file in files}


def files_with(pattern):
    return [name for name, text in sources("agent", "gateway").items() if re.search(pattern, text)]


@pytest.mark.parametrize("piece", [each.name for each in fields(SessionState)])
def test_one_module_touches_each_piece_of_a_sessions_state(piece):
    assert files_with(rf"\bstate\.{piece}\b") == [OWNERS[piece]]


def test_services_stays_in_run():
    assert files_with(r"\bServices\b") == ["gateway/run.py"]


def imported_packages(*folders):
    nodes = [node for text in sources(*folders).values() for node in ast.walk(ast.parse(text))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    top = {module.partition(".")[0] for module in modules}
    return top - sys.stdlib_module_names - {"agent", "gateway", "tests"}


@pytest.mark.parametrize(
    ("folders", "extras"),
    [
        (["agent", "gateway", "migrations"], ["mcp", "postgres", "local"]),
        (["tests"], ["mcp", "postgres", "local", "test"]),
    ],
)
def test_every_imported_package_is_declared(folders, extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    listed = [each for extra in extras for each in project["optional-dependencies"][extra]]
    declared = {canonicalize_name(Requirement(r).name) for r in project["dependencies"] + listed}
    providers = packages_distributions()
    undeclared = [
        package
        for package in imported_packages(*folders)
        if not declared & set(map(canonicalize_name, providers.get(package, [package])))
    ]
    assert undeclared == []
