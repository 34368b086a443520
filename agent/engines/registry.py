"""Which engine a name means: a plugin's folder, else an installed plugin, else one of ours."""

import logging
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from agent.context_compressor import ContextCompressor
from agent.context_engine import ContextEngine
from agent.engines.lcm import LosslessEngine
from agent.engines.loader import Plugin, Registration, find_in_folder, find_installed
from agent.engines.threads import run_in_thread
from agent.errors import ThreadkeepError

log = logging.getLogger(__name__)

_LOAD_TIMEOUT = 30


class BrokenPlugin(ThreadkeepError):
    """A plugin that does not load, or that has no engine."""


@dataclass(frozen=True)
class EngineSpec:
    """An engine that can be selected: its name, and the plugin or built-in class that makes it."""

    name: str
    plugin: Plugin | None = None
    builtin: type[ContextCompressor] = ContextCompressor  # Also a plugin's fallback.

    @property
    def source(self) -> str:
        return self.plugin.source if self.plugin else "built in"


COMPRESSOR = EngineSpec("compressor")
LCM = EngineSpec("lcm", builtin=LosslessEngine)


async def list_engines(plugins: Path) -> AsyncIterator[EngineSpec]:
    """Yield every engine in order of precedence: the compressor, folders, packages, then `lcm`.

    An installed plugin has to be run before its engine has a name. A broken one is logged and left
    out.
    """
    yield COMPRESSOR
    for plugin in find_in_folder(plugins / "context_engine"):
        yield EngineSpec(plugin.name, plugin)
    for plugin in find_installed():
        try:
            engine = await check_plugin(plugin)
            yield EngineSpec(str(engine.name), plugin)
        except BrokenPlugin as error:
            log.warning("%s", error)
    yield LCM


async def find_engine(name: str, plugins: Path) -> EngineSpec | None:
    async for spec in list_engines(plugins):
        if spec.name.casefold() == name.strip().casefold():
            return spec
    return None


async def load(plugin: Plugin, storage: Path) -> Registration:
    """Run a plugin in a thread, with a timeout. Any failure is raised as `BrokenPlugin`."""
    try:
        found: Registration = await run_in_thread(lambda: plugin.register(storage), _LOAD_TIMEOUT)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise BrokenPlugin(f"The plugin in {plugin.source} does not load ({problem}).") from error
    return found


async def check_plugin(plugin: Plugin) -> ContextEngine:
    """Load a plugin on trial, with a temporary folder for its files, and return its engine."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        registration = await load(plugin, Path(scratch))
    if registration.engine:
        return registration.engine
    raise BrokenPlugin(
        f"The plugin in {plugin.source} has no engine. It needs a `register(ctx)` that calls "
        "`ctx.register_context_engine`, or a complete subclass of ContextEngine."
    )
