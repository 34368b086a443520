"""Measures a conversation's view, and builds requests from it."""

import asyncio
import logging
import math
from collections.abc import Sequence

from agent.compaction.budget import Budget, compute_budget, largest_fixed
from agent.compaction.job import Snapshot
from agent.context.options import AgentOptions
from agent.history.system_prompt import first_block
from agent.messages import Json, Message
from agent.providers.endpoint import APP_SERVER
from agent.providers.errors import ProviderError
from agent.providers.pricing import Spend
from agent.providers.routes import can_compact_on_server, is_autoraised
from agent.providers.wire import Request, Usage, from_checkpoint
from agent.session.token_meter import TokenMeter
from agent.session.transcript import Transcript
from agent.tokens import estimate_messages_tokens_rough, estimate_tools_tokens_rough
from agent.tools.registry import Tool, ToolRegistry

log = logging.getLogger(__name__)

_SERVER_LEAD = 8_192  # How far below our own trigger a server is asked to compact.
_MAX_UNDERESTIMATE = 1.5  # Beyond that, the server has counted something other than our text.


class Context:
    """One conversation's view as one model sees it: its size, its budget and its next request.

    It changes no message and starts no compaction. Those who do tell it with a `note_…` method.
    """

    def __init__(
        self,
        transcript: Transcript,
        options: AgentOptions,
        tools: Sequence[Tool] = (),
        engine_tools: Sequence[Tool] = (),
    ) -> None:
        self.transcript = transcript
        self.options = options
        self.revision = 0  # Goes up at each change that puts a draft out of date.
        self._engine_tools = engine_tools

        state = transcript.state
        measured_by = f"{options.model.endpoint.issuer} {options.model.limits.window}"
        if state.meter.model != measured_by:
            state.meter = TokenMeter(measured_by)
            state.cache.invalidate()
        self._meter = state.meter
        self._cache = state.cache
        self._server = state.server
        self._tokens = 0
        self._tokens_inputs: object = None

        self.set_tools(tools)
        self._budget = self._compute_budget()  # This refuses a window that is too small.
        self._budget_inputs = self._current_budget_inputs()

    def set_tools(self, tools: Sequence[Tool]) -> None:
        """Offer other tools. That starts a new prefix, so it belongs right after a compaction."""
        self.tools = ToolRegistry([*tools, *self._engine_tools])
        self._tool_tokens = estimate_tools_tokens_rough(self.tools.schemas)

    @property
    def schemas(self) -> list[Json]:
        """The tools that requests offer."""
        return self.tools.schemas if self.options.model.takes_tools else []

    @property
    def tool_tokens(self) -> int:
        return self._tool_tokens if self.options.model.takes_tools else 0

    # Measuring

    @property
    def tokens(self) -> int:
        """The size of the next request.

        It is kept until something changes: after an undo, each reading estimates the whole view.
        """
        messages = self.transcript.messages
        inputs = (messages[:], self.tool_tokens, self._meter.tokens, self._meter.counted)
        if inputs != self._tokens_inputs:
            self._tokens = self._meter.read(messages, self.tool_tokens)
            self._tokens_inputs = inputs
        return self._tokens

    @property
    def budget(self) -> Budget:
        """The budget that all parts work to, computed once for each prompt, tools and window."""
        inputs = self._current_budget_inputs()
        if inputs != self._budget_inputs:
            self._budget = self._compute_budget()
            self._budget_inputs = inputs
        return self._budget

    def _current_budget_inputs(self) -> object:
        return self.transcript.messages[:1], self.tool_tokens, self._window

    @property
    def _window(self) -> int:
        """The window that this session has seen, or else the model's, within any allowance."""
        limits = self.options.model.limits
        window = self._meter.window or limits.window
        return min(window, limits.window) if limits.source == "allowance" else window

    def _compute_budget(self) -> Budget:
        model = self.options.model
        window = self._window
        summary_model = self.options.summary_model
        summariser_window = summary_model.limits.window if summary_model else None
        return compute_budget(
            self.options.policy,
            model.name,
            window,
            fixed=self._fixed_tokens(window, summariser_window),
            summariser_window=summariser_window,
            autoraise=is_autoraised(model.endpoint),
        )

    def _fixed_tokens(self, window: int, summariser_window: int | None) -> int:
        """The size of the system prompt and the tools.

        The prompt's second block counts only up to a point, so that nothing in it, such as rules
        pinned under a larger model, can make a window unusable.
        """
        system = [m for m in self.transcript.messages[:1] if m["role"] == "system"]
        whole = estimate_messages_tokens_rough(system) + self.tool_tokens
        least = estimate_messages_tokens_rough(map(first_block, system)) + self.tool_tokens
        most = min(least + window // 6, largest_fixed(window, summariser_window))
        return min(whole, max(least, most))

    def snapshot(self) -> Snapshot:
        is_warm = self._cache.is_warm(self.options.clock.now())
        return Snapshot(
            self.transcript.messages[:],
            self.budget,
            self.tokens,
            self.tool_tokens,
            cached_request=self.request() if is_warm else None,
        )

    async def size_of(self, messages: list[Message]) -> int:
        """How large a request with these messages would be."""
        job = await self.snapshot().measure()
        return await asyncio.to_thread(job.total, messages)

    async def rough_size_of(self, messages: list[Message]) -> int:
        """The same without a tokenizer, or 0 if the rough estimate needs no correction.

        That estimate is raised by as much as it falls short of the server's count for the view.
        """
        tokens = self.tokens
        view = self.transcript.messages[:]
        before, after = await asyncio.to_thread(
            lambda: [estimate_messages_tokens_rough(each) for each in (view, messages)]
        )
        scale = min(tokens / max(before + self.tool_tokens, 1), _MAX_UNDERESTIMATE)
        return math.ceil((after + self.tool_tokens) * scale) if scale > 1 else 0

    # Building requests

    def request(self) -> Request:
        window = self.budget.window
        room = window - self.tokens
        longest_reply = self.options.model.endpoint.tuning.max_tokens or window // 4
        return Request(
            self.transcript.messages[:],
            self.schemas,
            max_tokens=max(min(room * 3 // 4, longest_reply), 1),
            cache_ttl=self.cache_ttl,
            session=self.transcript.lineage_id,
            compact_at=self.server_compacts_at,
        )

    @property
    def cache_ttl(self) -> str | None:
        """The TTL of our cache markers, or None if this model takes none."""
        if not self.options.model.endpoint.caches:
            return None
        return self.options.cache_ttl or self._cache.ttl

    @property
    def server_compacts_at(self) -> int | None:
        """The size at which the server is asked to compact, if it is. It goes before we do."""
        policy = self.options.policy
        if not (policy.enabled and policy.codex_responses_native):
            return None
        endpoint = self.options.model.endpoint
        if self._server.compaction_refused or not can_compact_on_server(endpoint):
            return None
        ours = self.budget.due_at
        return min(policy.codex_responses_compact_threshold, max(ours - _SERVER_LEAD, ours // 2))

    @property
    def server_thread(self) -> str:
        """The Codex thread that holds a copy of the view, if one does."""
        return self._server.thread

    def seen_by_model(self) -> list[Message]:
        """The view, less what the server has compacted in its own copy."""
        endpoint = self.options.model.endpoint
        if endpoint.api_mode != APP_SERVER:
            return from_checkpoint(self.transcript.messages, endpoint)
        boundary = self._server.boundary if self._server.thread else 0
        return [message for message in self.transcript.messages if message["id"] > boundary]

    # What servers have said

    def note_usage(self, usage: Usage) -> str | None:
        """Record what the last request cost. Return a warning if the server cut it short."""
        endpoint = self.options.model.endpoint
        ttl = self.cache_ttl
        self.transcript.record(Spend.at(endpoint, "reply", usage, ttl))
        if usage.estimated:
            return None
        self._cache.record(usage, ttl, self.options.clock.now())
        window = self._meter.report(usage.prompt_tokens, self.transcript.messages)
        if not window or not endpoint.server.self_hosted or not self._shrink_window(window):
            return None
        return (
            f"The model server keeps only about {window:,} tokens and drops the rest without "
            "saying so. I will work within that from now on. For more, raise the server's context "
            "length (in Ollama, OLLAMA_CONTEXT_LENGTH)."
        )

    def take_notices(self, cause: str) -> list[str]:
        """The model's notices that this chat has not been given yet. They then count as given.

        `cause` is the error that this chat's own request has met, if any. It follows the last.
        """
        given = self.transcript.state.notices.given
        new = {key: text for key, text in self.options.model.notices.items() if key not in given}
        given += new
        notices = list(new.values())
        return [*notices[:-1], f"{notices[-1]} {cause}".strip()] if notices else []

    def note_overflow(self, error: ProviderError) -> None:
        """The server refused a request as too large. Learn from any figures that it gave."""
        if error.window:
            self._shrink_window(error.window)
        if error.prompt_tokens:
            self.note_size(error.prompt_tokens)

    def _shrink_window(self, window: int) -> bool:
        if window >= self.budget.window:
            return False
        name = self.options.model.name
        log.warning("%s holds %d tokens, not %d.", name, window, self.budget.window)
        self.note_window(window)
        self.revision += 1
        return True

    def note_size(self, tokens: int) -> None:
        self._meter.set(tokens, self.transcript.messages)

    def note_window(self, window: int) -> None:
        self._meter.window = window

    def note_checkpoint(self) -> None:
        """The server has compacted its copy. How small that made it shows in its next report."""
        self.note_size(self.budget.fixed)

    def note_compaction_refused(self) -> None:
        self._server.compaction_refused = True

    def note_server_thread(self, thread: str, boundary: int = 0) -> None:
        """A Codex thread holds a copy of the view, compacted up to the message `boundary`."""
        self._server.thread = thread
        self._server.boundary = boundary

    # What has been done to the view

    def note_recalled(self, tokens: int) -> None:
        """The last message has grown by this much."""
        if self._meter.counted == len(self.transcript.messages):
            self._meter.tokens += tokens

    def note_new_view(self, messages: list[Message], tokens: int = 0) -> None:
        """The view is being replaced by `messages`, of that size if it is known."""
        self._meter.set(tokens, messages if tokens else [])
        self._cache.invalidate()
        self.revision += 1

    def note_rewritten(self, tokens: int = 0) -> None:
        """The view has been replaced, and not by a compaction. No server's copy matches it now."""
        self.note_new_view(self.transcript.messages, tokens)
        self._server.thread = ""
