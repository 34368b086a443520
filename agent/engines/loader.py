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

_GROUPS = ("threadkeep.plugins", "hermes_agent.plugins")
_STORAGE_VARIABLE = "HERMES_HOME"  # Where an engine written for Hermes looks for its folder.
_LOCK_SECONDS = 30

_loading = threading.Lock()
_numbers = itertools.count(1)
_handed_out: weakref.WeakValueDictionary[int, ContextEngine] = weakref.WeakValueDictionary()


@dataclass(eq=False)
class Registration:
    """A plugin's `ctx`."""

    engine: ContextEngine | None = None
    hooks: list[tuple[str, Callable[..., object]]] = field(default_factory=list)

    def register_context_engine(self, engine: ContextEngine | type[ContextEngine]) -> None:
        if isinstance(engine, type):
            engine = engine()
        elif id(engine) in _handed_out:  # One made at import would serve every conversation.
            engine = type(engine)()
        if not isinstance(engine, ContextEngine):
            raise TypeError(f"{type(engine).__name__} is not a ContextEngine")
        self.engine = _handed_out[id(engine)] = engine

    def register_hook(self, event: str, callback: Callable[..., object]) -> None:
        """The callback, plain or async, gets the event's details as keywords."""
        self.hooks.append((event, callback))

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith("register_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: log.debug("A plugin's %s has no effect here.", name)


@dataclass(frozen=True)
class Plugin:
    name: str
    place: Path | EntryPoint

    @property
    def source(self) -> str:
        if isinstance(self.place, Path):
            return f"the folder {self.place}"
        return f"the installed package {self.place.dist.name if self.place.dist else self.name}"

    def register(self, storage: Path) -> Registration:
        """Run the plugin, which may keep its files in `storage`. It blocks."""
        found = Registration()
        with _storing_in(storage):
            if isinstance(self.place, Path):
                loaded = _import_afresh(self.place, found)
            else:
                loaded = self.place.load()
            if callable(register := getattr(loaded, "register", loaded)) and not _is_engine(loaded):
                register(found)
            if found.engine is None and (classes := _engine_classes(loaded)):
                found.register_context_engine(classes[-1])
        return found


def in_folder(folder: Path) -> list[Plugin]:
    return [Plugin(file.parent.name, file.parent) for file in sorted(folder.glob("*/__init__.py"))]


def installed() -> list[Plugin]:
    return [Plugin(each.name, each) for group in _GROUPS for each in entry_points(group=group)]


@contextmanager
def _storing_in(storage: Path) -> Iterator[None]:
    storage.mkdir(parents=True, exist_ok=True)
    if not _loading.acquire(timeout=_LOCK_SECONDS):
        raise TimeoutError("another plugin is still loading")
    usual = os.environ.get(_STORAGE_VARIABLE)
    os.environ[_STORAGE_VARIABLE] = str(storage)
    try:
        yield
    finally:
        os.environ.pop(_STORAGE_VARIABLE, None)
        os.environ.update({_STORAGE_VARIABLE: usual} if usual else {})
        _loading.release()


def _import_afresh(folder: Path, owner: Registration) -> ModuleType:
    """Each registration has its own copy, so not even the module's variables are shared."""
    name = f"threadkeep_plugin_{next(_numbers)}"
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    if not (spec and spec.loader):
        raise ImportError(f"{folder} cannot be imported")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    weakref.finalize(owner, _unload, name)
    spec.loader.exec_module(module)
    return module


def _unload(package: str) -> None:
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == package]:
        del sys.modules[name]


def _is_engine(value: Any) -> bool:
    return (
        isinstance(value, type) and ContextEngine in value.__mro__ and not inspect.isabstract(value)
    )


def _engine_classes(loaded: Any) -> list[type[ContextEngine]]:
    members = vars(loaded).values() if isinstance(loaded, ModuleType) else [loaded]
    return [
        each for each in members if _is_engine(each) and not each.__module__.startswith("agent.")
    ]
