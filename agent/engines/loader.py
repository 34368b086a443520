"""Loading a plugin, and what its `register(ctx)` is given."""

import importlib.util
import inspect
import itertools
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from agent.context_engine import ContextEngine

log = logging.getLogger(__name__)

_ENTRY_POINT_GROUPS = ("threadkeep.plugins", "hermes_agent.plugins")
_STORAGE_VARIABLE = "HERMES_HOME"  # Where an engine written for Hermes looks for its folder.
_LOCK_TIMEOUT = 30

_loading_lock = threading.Lock()
_import_numbers = itertools.count(1)
_engines_in_use: weakref.WeakValueDictionary[int, ContextEngine] = weakref.WeakValueDictionary()


@dataclass(eq=False)
class Registration:
    """The `ctx` that a plugin's `register(ctx)` is given. It collects the engine and the hooks."""

    engine: ContextEngine | None = None
    hooks: list[tuple[str, Callable[..., object]]] = field(default_factory=list)

    def register_context_engine(self, engine: ContextEngine | type[ContextEngine]) -> None:
        """Take an engine or its class. An instance that is in use already is made afresh."""
        if isinstance(engine, type):
            engine = engine()
        elif id(engine) in _engines_in_use:  # One made at import would serve every conversation.
            engine = type(engine)()
        if not isinstance(engine, ContextEngine):
            raise TypeError(f"{type(engine).__name__} is not a ContextEngine")
        self.engine = engine
        _engines_in_use[id(engine)] = engine

    def register_hook(self, event: str, callback: Callable[..., object]) -> None:
        """Subscribe to an event. The callback, plain or async, gets its details as keywords."""
        self.hooks.append((event, callback))

    def __getattr__(self, name: str) -> Callable[..., None]:
        """Accept and ignore any other `register_…` call, so that a plugin for Hermes loads."""
        if not name.startswith("register_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: log.debug("A plugin's %s has no effect here.", name)


@dataclass(frozen=True)
class Plugin:
    """A plugin that has been found but not run: a folder, or an installed package's entry point."""

    name: str
    place: Path | EntryPoint

    @property
    def source(self) -> str:
        if isinstance(self.place, Path):
            return f"the folder {self.place}"
        package = self.place.dist.name if self.place.dist else self.name
        return f"the installed package {package}"

    def register(self, storage: Path) -> Registration:
        """Import and run the plugin, which may keep its files in `storage`. It blocks.

        Its `register(ctx)` is called, or the entry point itself if that is a function. If this
        registers no engine, the last complete engine class that the plugin holds is taken.
        """
        registration = Registration()
        with _use_storage(storage):
            if isinstance(self.place, Path):
                loaded = _import_afresh(self.place, registration)
            else:
                loaded = self.place.load()
            register = getattr(loaded, "register", loaded)
            if callable(register) and not _is_engine_class(loaded):
                register(registration)
            if registration.engine is None:
                classes = _find_engine_classes(loaded)
                if classes:
                    registration.register_context_engine(classes[-1])
        return registration


def find_in_folder(folder: Path) -> list[Plugin]:
    return [Plugin(file.parent.name, file.parent) for file in sorted(folder.glob("*/__init__.py"))]


def find_installed() -> list[Plugin]:
    return [
        Plugin(each.name, each)
        for group in _ENTRY_POINT_GROUPS
        for each in entry_points(group=group)
    ]


@contextmanager
def _use_storage(storage: Path) -> Iterator[None]:
    """Point the storage variable at `storage` while one plugin loads.

    The environment belongs to the whole process, so plugins load one at a time.
    """
    storage.mkdir(parents=True, exist_ok=True)
    if not _loading_lock.acquire(timeout=_LOCK_TIMEOUT):
        raise TimeoutError("another plugin is still loading")
    previous = os.environ.get(_STORAGE_VARIABLE)
    os.environ[_STORAGE_VARIABLE] = str(storage)
    try:
        yield
    finally:
        if previous:
            os.environ[_STORAGE_VARIABLE] = previous
        else:
            os.environ.pop(_STORAGE_VARIABLE, None)
        _loading_lock.release()


def _import_afresh(folder: Path, owner: Registration) -> ModuleType:
    """Import the folder under a new name, and unload it when `owner` is collected.

    Each registration has its own copy, so not even the module's variables are shared.
    """
    name = f"threadkeep_plugin_{next(_import_numbers)}"
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    if not (spec and spec.loader):
        raise ImportError(f"{folder} cannot be imported")
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    weakref.finalize(owner, _unload, name)
    spec.loader.exec_module(module)
    return module


def _unload(package: str) -> None:
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == package]:
        del sys.modules[name]


def _is_engine_class(value: Any) -> bool:
    return (
        isinstance(value, type) and ContextEngine in value.__mro__ and not inspect.isabstract(value)
    )


def _find_engine_classes(loaded: Any) -> list[type[ContextEngine]]:
    """The plugin's complete engine classes, without those that it has imported from us."""
    members = vars(loaded).values() if isinstance(loaded, ModuleType) else [loaded]
    return [
        each
        for each in members
        if _is_engine_class(each) and not each.__module__.startswith("agent.")
    ]
