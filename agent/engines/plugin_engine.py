"""Running a plugin's engine. Whatever it does wrong, the session goes on."""

import asyncio
import json
import logging
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from agent.auxiliary_client import use_summariser
from agent.compaction.budget import Budget
from agent.compaction.fit import clipping_notices
from agent.compaction.job import CompactionJob
from agent.compaction.summary import Summariser
from agent.context_compressor import ContextCompressor
from agent.context_engine import ContextEngine
from agent.engines.plugin_lists import accept_from_plugin, copy_for_plugin
from agent.engines.threads import PluginTimeout, run_in_thread
from agent.events import Compacted, EngineResult, Outcome, Skipped
from agent.messages import Json
from agent.providers.endpoint import Endpoint
from agent.providers.wire import Usage
from agent.session.transcript import Transcript
from agent.tools.registry import Tool, ToolResult

log = logging.getLogger(__name__)


class EngineFailed(Exception):
    """A plugin's method raised or timed out. The log has the reason already."""


class PluginInstance:
    """One session's instance of a plugin's `ContextEngine`. Each call has a thread and a timeout.

    `call` waits for a result. `notify` waits for nothing: notifications are queued, and delivered
    in order before the next call.
    """

    def __init__(self, engine: ContextEngine, name: str, seconds: float) -> None:
        self.name = name
        self.timed_out = False  # Its thread may still be at work, so it is never called again.
        self._engine = engine
        self._timeout = seconds
        self._schemas: list[Json] = []
        self._notifications: deque[tuple[str, tuple[Any, ...], Json]] = deque()
        self._summariser: Summariser | None = None
        self._endpoint: Endpoint | None = None
        self._last_update: object = None

    @classmethod
    async def start(
        cls, engine: ContextEngine, name: str, seconds: float, session_id: str, **details: str
    ) -> "PluginInstance":
        """Tell the engine of its session, and read its tools' schemas."""
        instance = cls(engine, name, seconds)
        instance.notify("on_session_start", session_id, **details)
        instance._schemas = await instance._read_schemas()
        return instance

    async def _read_schemas(self) -> list[Json]:
        try:
            listed = await self.call("get_tool_schemas") or []
            schemas = [dict(each.get("function", each)) for each in listed]
            return [each for each in schemas if isinstance(each["name"], str)]
        except EngineFailed:
            return []
        except (AttributeError, KeyError, TypeError, ValueError):
            log.exception("The %s engine's tool schemas are not valid.", self.name)
            return []

    def tools(self, transcript: Transcript) -> list[Tool]:
        async def run(name: str, arguments: Json) -> ToolResult:
            messages = copy_for_plugin(transcript.messages)
            try:
                result = await self.call("handle_tool_call", name, arguments, messages=messages)
            except EngineFailed:
                return ToolResult.error("The tool failed. Use session_search instead.", name)
            text = result if isinstance(result, str) else json.dumps(result, default=str)
            return ToolResult(text, f"{name}: ok")

        return [Tool(schema, partial(run, schema["name"])) for schema in self._schemas]

    def use_model(self, endpoint: Endpoint, budget: Budget, summariser: Summariser) -> None:
        """The session has started on this model, or has switched to it."""
        self._endpoint = endpoint
        self._summariser = summariser
        self.use_budget(budget)

    def use_budget(self, budget: Budget) -> None:
        """Send `update_model`, if the model, the window or the trigger has changed."""
        endpoint = self._endpoint
        update = endpoint, budget.window, budget.trigger
        if endpoint is None or update == self._last_update:
            return
        self._last_update = update
        owns_policy = type(self._engine).update_model is not ContextEngine.update_model
        if not owns_policy:
            self._engine.threshold_percent = budget.trigger / budget.window
        self.notify(
            "update_model",
            model=endpoint.model,
            context_length=budget.window,
            base_url=endpoint.base_url,
            api_key=endpoint.api_key,
            provider=endpoint.provider,
            api_mode=endpoint.api_mode,
        )

    def report_usage(self, usage: Usage) -> None:
        counts = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        }
        self.notify("update_from_response", counts)

    def notify(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        if not self.timed_out:
            self._notifications.append((method, args, kwargs))

    async def flush(self) -> None:
        """Deliver the queued notifications."""
        while self._notifications:
            with suppress(EngineFailed):
                await self._invoke(*self._notifications.popleft())

    async def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        await self.flush()
        return await self._invoke(method, args, kwargs)

    async def _invoke(self, method: str, args: tuple[Any, ...], kwargs: Json) -> Any:
        if self.timed_out:
            raise EngineFailed
        try:
            with use_summariser(self._summariser):
                function = partial(getattr(self._engine, method), *args, **kwargs)
                return await run_in_thread(function, self._timeout)
        except Exception as error:
            self.timed_out = isinstance(error, PluginTimeout)
            log.exception(
                "The %s engine failed in %s, so the built-in takes over: %.200r",
                self.name,
                method,
                error,
            )
            raise EngineFailed from error


class PluginEngine:
    """A plugin as the scheduler's engine. Where it fails, the built-in takes over."""

    def __init__(self, plugin: PluginInstance, builtin: ContextCompressor) -> None:
        self._plugin = plugin
        self._builtin = builtin

    @property
    def works_in_background(self) -> bool:
        """Only once the built-in has taken over for good. A plugin keeps state about its list."""
        return self._plugin.timed_out

    async def is_due(self, tokens: int, budget: Budget) -> bool:
        self._plugin.use_budget(budget)
        try:
            return bool(await self._plugin.call("should_compress", tokens))
        except EngineFailed:
            return await self._builtin.is_due(tokens, budget)

    async def compact(self, job: CompactionJob) -> EngineResult:
        self._plugin.use_budget(job.budget)
        outcome = None if job.overdue else await self._ask_plugin(job)
        return EngineResult(outcome) if outcome else await self._builtin.compact(job)

    async def _ask_plugin(self, job: CompactionJob) -> Outcome | None:
        """The plugin's outcome, or None if it fails or its list does not pass the checks."""
        name = self._plugin.name
        focus = {"focus_topic": job.focus} if job.focus else {}  # Older engines do not take one.
        try:
            returned = await self._plugin.call(
                "compress", copy_for_plugin(job.messages), current_tokens=job.tokens, **focus
            )
            if returned == copy_for_plugin(job.messages) and not job.must_shrink:
                return Skipped(f"{name} found nothing to compact")
            messages = await asyncio.to_thread(accept_from_plugin, returned, job)
        except EngineFailed:
            return None
        except Exception as error:
            log.error(
                "The %s engine's list is no good (%r), so the built-in takes over.", name, error
            )
            return None
        notices = clipping_notices(job.messages, messages)
        return Compacted(messages, job.tokens, job.total(messages), notices, by_plugin=True)
