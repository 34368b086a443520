"""The engine that the settings select, and the plugins that they enable."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from agent.engines.loader import Registration, find_in_folder, find_installed
from agent.engines.plugin_engine import PluginInstance
from agent.engines.registry import (
    COMPRESSOR,
    BrokenPlugin,
    EngineSpec,
    check_plugin,
    find_engine,
    load,
)
from agent.engines.threads import run_in_thread
from agent.errors import ThreadkeepError
from agent.messages import Message
from gateway.config.home import Config, Home
from gateway.plugins.hooks import Hooks
from gateway.store.sessions import Session

log = logging.getLogger(__name__)

_HOOK_TIMEOUT = 10
_MIN_ENGINE_TIMEOUT = 1


async def usable_engine(name: str, home: Home) -> EngineSpec:
    """The engine of that name, once it has been shown to load."""
    if not (engine := await find_engine(name, home.plugins)):
        raise ThreadkeepError(
            f"No context engine is named `{name}`; `threadkeep plugins` lists them."
        )
    if engine.plugin:
        await check_plugin(engine.plugin)
    return engine


async def selected_engine(config: Config, say: Callable[[str], None]) -> EngineSpec:
    """The engine that `context.engine` names, or else the compressor with a warning."""
    try:
        return await usable_engine(config.settings.context.engine, config.home)
    except ThreadkeepError as error:
        say(f"{error} The built-in compressor is used.")
        return COMPRESSOR


async def enable_plugins(config: Config, hooks: Hooks, say: Callable[[str], None]) -> None:
    """Load the plugins in `plugins.enabled`, which hear the events of every conversation."""
    for name in config.settings.plugins.enabled:
        named = [
            p for p in (*find_in_folder(config.home.plugins), *find_installed()) if p.name == name
        ]
        try:
            if not named:
                raise BrokenPlugin(f"`plugins.enabled` names {name}, but there is no such plugin.")
            _subscribe(await load(named[0], config.home.path / "plugin-data" / name), hooks)
        except BrokenPlugin as error:
            say(str(error))


def _subscribe(registration: Registration, hooks: Hooks) -> None:
    async def call(
        callback: Callable[..., object], _: Registration, details: dict[str, Any]
    ) -> None:
        await run_in_thread(partial(callback, **details), _HOOK_TIMEOUT)

    for event, callback in registration.hooks:  # A plugin stays loaded while this is held.
        hooks.subscribe(event, partial(call, callback, registration))


@dataclass(frozen=True)
class PluginSession:
    """A plugin as loaded for one session: its engine, and the hooks that it registered."""

    instance: PluginInstance
    hooks: Hooks
    registration: Registration  # The plugin stays loaded while this is held.
    details: dict[str, str]

    @classmethod
    async def start(
        cls, engine: EngineSpec, config: Config, storage: Path, session: Session, **details: str
    ) -> Self | None:
        """None if the engine is a built-in, or if the plugin does not load."""
        if engine.plugin is None:
            return None
        try:
            registration = await load(engine.plugin, storage)
        except BrokenPlugin as error:
            log.error("%s The built-in takes over.", error)
            return None
        if registration.engine is None:
            return None
        hooks = Hooks()
        _subscribe(registration, hooks)
        seconds = max(config.settings.compression.max_wait_seconds, _MIN_ENGINE_TIMEOUT)
        details |= {"hermes_home": str(storage), "conversation_id": str(session.conversation_id)}
        instance = await PluginInstance.start(
            registration.engine, engine.name, seconds, session.id, **details
        )
        return cls(instance, hooks, registration, details)

    def follow_rotation(self, child: Session) -> None:
        parent = {"old_session_id": child.parent_session_id, "boundary_reason": "compression"}
        self.instance.notify("on_session_start", child.id, **self.details, **parent)

    async def end(self, session: Session, messages: list[Message], reset: bool = False) -> None:
        self.instance.notify("on_session_end", session.id, copy.deepcopy(messages))
        if reset:
            self.instance.notify("on_session_reset")
        await self.instance.flush()
