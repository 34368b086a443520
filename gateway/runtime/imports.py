"""Importing a library without the parts of it that we never use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec, module_from_spec


@contextmanager
def skipping_init(package: str) -> Iterator[None]:
    """Within this, the package's modules are imported without running its `__init__`.

    Afterwards anyone, such as a plugin, can still import the package and all that it exports. The
    modules that were imported here are then reached by `from`, and not as its attributes.
    """
    spec = None if package in sys.modules else find_spec(package)
    if spec is None:
        yield
        return
    sys.modules[package] = module_from_spec(spec)
    try:
        yield
    finally:
        del sys.modules[package]


@contextmanager
def hiding(package: str) -> Iterator[None]:
    """Within this, a package that has not been imported yet seems not to be installed."""
    if package in sys.modules:
        yield
        return
    sys.modules[package] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[package]
