"""Which engine a name means: a plugin's folder, else an installed plugin, else one of ours."""

import logging
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from agent.context_compressor import ContextCompressor
from agent.context_engine import ContextEngine
from agent.engines.lcm import LosslessEngine
from agent.engines.loader import Plugin, Registration, in_folder, installed
from agent.engines.threads import run_in_thread
from agent.errors import ThreadkeepError

log = logging.getLogger(__name__)

_LOAD_SECONDS = 30


class BrokenPlugin(ThreadkeepError):
    pass


@dataclass(frozen=True)
class EngineSpec:
    name: str
    plugin: Plugin | None = None
    builtin: type[ContextCompressor] = ContextCompressor  # It also stands behind a plugin.

    @property
    def source(self) -> str:
        return self.plugin.source if self.plugin else "built in"


COMPRESSOR, LCM = EngineSpec("compressor"), EngineSpec("lcm", builtin=LosslessEngine)


async def list_engines(plugins: Path) -> AsyncIterator[EngineSpec]:
    """In order of precedence. An installed plugin has to be run before its engine has a name."""
    yield COMPRESSOR
    for plugin in in_folder(plugins / "context_engine"):
        yield EngineSpec(plugin.name, plugin)
    for plugin in installed():
        try:
            yield EngineSpec(str((await check_plugin(plugin)).name), plugin)
        except BrokenPlugin as error:
            log.warning("%s", error)
    yield LCM


async def find_engine(name: str, plugins: Path) -> EngineSpec | None:
    async for offer in list_engines(plugins):
        if offer.name.casefold() == name.strip().casefold():
            return offer
    return None


async def load(plugin: Plugin, storage: Path) -> Registration:
    try:
        found: Registration = await run_in_thread(lambda: plugin.register(storage), _LOAD_SECONDS)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise BrokenPlugin(f"The plugin in {plugin.source} does not load ({problem}).") from error
    return found


async def check_plugin(plugin: Plugin) -> ContextEngine:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        if engine := (await load(plugin, Path(scratch))).engine:
            return engine
    raise BrokenPlugin(
        f"The plugin in {plugin.source} has no engine. It needs a `register(ctx)` that calls "
        "`ctx.register_context_engine`, or a complete subclass of ContextEngine."
    )
