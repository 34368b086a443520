"""One session's instance of a plugin's engine. Whatever it does wrong, the session goes on."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

from agent.auxiliary_client import use_summariser
from agent.compaction.budget import Budget
from agent.compaction.summary import Summariser
from agent.context_engine import ContextEngine
from agent.engines.threads import PluginTimeout, run_in_thread
from agent.messages import Json
from agent.providers.endpoint import Endpoint

log = logging.getLogger(__name__)


class EngineFailed(Exception):
    """The log has the reason already."""


class PluginEngine:
    def __init__(self, engine: ContextEngine, name: str, seconds: float) -> None:
        self.name = name
        self.schemas: list[Json] = []
        self.retired = False  # It hung, and its thread may still be at work on its state.
        self.summariser: Summariser | None = None
        self._engine = engine
        self._seconds = seconds
        self._news: list[tuple[str, tuple[Any, ...], Json]] = []
        self._model: object = None

    async def read_schemas(self) -> None:
        try:
            listed = await self.ask("get_tool_schemas") or []
            schemas = [dict(each.get("function", each)) for each in listed]
            self.schemas = [each for each in schemas if isinstance(each["name"], str)]
        except EngineFailed:
            pass
        except (AttributeError, KeyError, TypeError, ValueError):
            log.exception("The %s engine's tool schemas are not valid.", self.name)

    def adopt(self, budget: Budget, endpoint: Endpoint) -> None:
        model = endpoint, budget.window, budget.trigger
        owns_policy = type(self._engine).update_model is not ContextEngine.update_model
        if model == self._model:
            return
        if not owns_policy:
            self._engine.threshold_percent = budget.trigger / budget.window
        self._model = model
        self.tell(
            "update_model",
            model=endpoint.model,
            context_length=budget.window,
            base_url=endpoint.base_url,
            api_key=endpoint.api_key,
            provider=endpoint.provider,
            api_mode=endpoint.api_mode,
        )

    def tell(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Nobody waits for this. It is delivered, in order, before the next question."""
        if not self.retired:
            self._news.append((method, args, kwargs))

    async def deliver(self) -> None:
        while self._news:
            method, args, kwargs = self._news.pop(0)
            with suppress(EngineFailed):
                await self._call(method, args, kwargs)

    async def ask(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        await self.deliver()
        return await self._call(method, args, kwargs)

    async def _call(self, method: str, args: tuple[Any, ...], kwargs: Json) -> Any:
        if self.retired:
            raise EngineFailed
        try:
            with use_summariser(self.summariser):
                call = partial(getattr(self._engine, method), *args, **kwargs)
                return await run_in_thread(call, self._seconds)
        except Exception as error:
            self.retired = isinstance(error, PluginTimeout)
            log.exception(
                "The %s engine failed in %s, so the built-in takes over: %.200r",
                self.name,
                method,
                error,
            )
            raise EngineFailed from error
