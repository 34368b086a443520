"""One conversation's live context. Every request is built here, so each is valid and fits."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from agent.clock import REAL_TIME, Clock
from agent.compaction.budget import Budget, CompactionPolicy, compute_budget, largest_fixed
from agent.compaction.summary import Summariser
from agent.context.scheduler import Compactor, Snapshot
from agent.context_compressor import ContextCompressor
from agent.engines.hosted import HostedEngine
from agent.engines.plugin_engine import PluginEngine
from agent.errors import Cure, ThreadkeepError
from agent.events import Compacted, Outcome
from agent.history.images import limit_images
from agent.history.reasoning import unbind_reasoning
from agent.history.repair import repair
from agent.history.system_prompt import first_block
from agent.memory.pins import announce_changes, fit_facts, last_announced, restate_standing
from agent.memory.recall import find_quotations
from agent.messages import Message, Standing, calls_of, is_request
from agent.providers.errors import ProviderError
from agent.providers.model import Model
from agent.providers.pricing import Spend
from agent.providers.routes import can_compact_on_server, is_autoraised
from agent.providers.wire import Request, Usage, from_checkpoint
from agent.session.loop_guard import TurnLimits
from agent.session.token_meter import TokenMeter
from agent.session.transcript import Transcript
from agent.tokens import (
    estimate_messages_tokens_rough,
    estimate_tokens_rough,
    estimate_tools_tokens_rough,
)
from agent.tools.registry import Tool, ToolRegistry

log = logging.getLogger(__name__)

_LOOK_AHEAD = 0.9  # Of the trigger.
_SERVER_LEAD = 8_192
_TO_CHECK = {"tool_calls", "tool_call_id", "images"}
_SHRINK = 0.7  # How far a refused request comes down when the server gives no figures.


class ContextFull(ThreadkeepError):
    pass


@dataclass(frozen=True)
class AgentOptions:
    """The choices that a context runs under."""

    model: Model
    policy: CompactionPolicy
    summary_model: Model | None = None
    cache_ttl: str | None = None
    clock: Clock = REAL_TIME
    recall: bool = True
    limits: TurnLimits = field(default_factory=TurnLimits)
    builtin: type[ContextCompressor] = ContextCompressor


class Context:
    def __init__(
        self,
        transcript: Transcript,
        setup: AgentOptions,
        tools: Sequence[Tool] = (),
        guest: PluginEngine | None = None,
        before_compaction: Callable[[], None] = lambda: None,
    ) -> None:
        self.transcript = transcript
        self.setup = setup
        summariser = Summariser(setup.model, setup.summary_model, transcript)
        self._builtin = setup.builtin(
            setup.policy,
            summariser=summariser,
            archive=transcript,
            guard=transcript.state.guard,
            clock=setup.clock,
        )
        self._builtin.context_length = setup.model.limits.window
        self._guest = guest
        self._hosted = HostedEngine(guest, self._builtin, transcript) if guest else None
        if guest:
            guest.summariser = summariser
        engine = self._hosted or self._builtin
        self.tools = ToolRegistry([])
        self.tool_tokens = 0
        self._valid: tuple[list[Message], int] = [], 0
        self.compactor = Compactor(transcript, setup.policy, engine, before_compaction)

        measured = f"{setup.model.endpoint.issuer} {setup.model.limits.window}"
        if transcript.state.meter.model != measured:
            transcript.state.meter = TokenMeter(measured)
            transcript.state.rhythm.warm_until = 0
        self._meter = transcript.state.meter
        self.offer(tools)

    def offer(self, tools: Sequence[Tool]) -> None:
        """Other tools start a new prefix, so this belongs right after a compaction."""
        self.tools = ToolRegistry([*tools, *(self._hosted or self._builtin).tools()])
        self.tool_tokens = estimate_tools_tokens_rough(self.tools.schemas)
        self._set_budget()

    def _set_budget(self) -> None:
        model, separate = self.setup.model, self.setup.summary_model
        system = [m for m in self.transcript.messages[:1] if m["role"] == "system"]
        window = self._meter.window or model.limits.window
        its_window = separate.limits.window if separate else None
        least = estimate_messages_tokens_rough(map(first_block, system)) + self.tool_tokens
        # Nothing in the second block, such as rules pinned earlier, may make a window unusable.
        most = max(least, min(least + window // 6, largest_fixed(window, its_window)))
        self.budget = compute_budget(
            self.setup.policy,
            model.name,
            window,
            fixed=min(estimate_messages_tokens_rough(system) + self.tool_tokens, most),
            summariser_window=its_window,
            autoraise=is_autoraised(model.endpoint),
        )
        self._builtin.adopt(self.budget)
        if self._guest:
            self._guest.adopt(self.budget, model.endpoint)

    @property
    def tokens(self) -> int:
        return self._meter.read(self.transcript.messages, self.tool_tokens)

    @property
    def cache_ttl(self) -> str | None:
        ttl = self.setup.cache_ttl or self.transcript.state.rhythm.ttl
        return ttl if self.setup.model.endpoint.caches else None

    @property
    def _server_compacts_at(self) -> int | None:
        """Below our own trigger, so that the server goes first."""
        policy, refused = self.setup.policy, self.transcript.state.route.compaction_refused
        wanted = policy.enabled and policy.codex_responses_native and not refused
        if not (wanted and can_compact_on_server(self.setup.model.endpoint)):
            return None
        ours = min(self.budget.trigger, self.budget.limit)
        return min(policy.codex_responses_compact_threshold, max(ours - _SERVER_LEAD, ours // 2))

    def seen_by_model(self) -> list[Message]:
        return from_checkpoint(self.transcript.messages, self.setup.model.endpoint)

    def may_compact(self) -> bool:
        """Whether an automatic compaction is allowed now. One crossing makes one compaction."""
        return (
            self.setup.policy.enabled
            and len(self.transcript.messages) != self.compactor.attempted_at
            and self.transcript.state.guard.allows(
                self.tokens, self.budget.window, self.setup.clock.now()
            )
        )

    async def prepare(self) -> Outcome | None:
        """Before a model call: mend the history, and compact if it is due or cannot fit."""
        await self._mend()
        if self.compactor.drafter and self.tokens >= min(self.budget.trigger, self.budget.limit):
            await self.compactor.collect(self.snapshot())
        if self.tokens > self.budget.limit:
            return await self._make_room(self.budget)
        if landed := await self.land():
            return landed
        if self.may_compact() and await self._is_due():
            return await self.compact_soon()
        return None

    async def _mend(self) -> None:
        """Plain text added to a valid list leaves it valid, which spares most turns the check."""
        messages, (checked, length) = self.transcript.messages, self._valid
        doubtful = messages is not checked or any(m.keys() & _TO_CHECK for m in messages[length:])
        if doubtful and (valid := limit_images(repair(messages))) != messages:
            await self.rewrite(valid)
        self._valid = self.transcript.messages, len(self.transcript.messages)

    async def _is_due(self) -> bool:
        if self._hosted:
            return await self._hosted.should_compress(self.tokens)
        return self._builtin.should_compress(self.tokens)

    @property
    def _in_background(self) -> bool:
        """A plugin's engine keeps state about its list, so that must not move on under it."""
        return self.setup.policy.background and not (self._guest and not self._guest.retired)

    @property
    def is_nearly_due(self) -> bool:
        return self.tokens >= min(self.budget.trigger, self.budget.limit) * _LOOK_AHEAD

    def look_ahead(self) -> None:
        """After a model call, while the cache is warm: prepare a summary if one is nearly due."""
        if (
            self._in_background
            and self.is_nearly_due
            and self.may_compact()
            and not self._server_compacts_at
        ):
            self.compactor.start(self.snapshot())

    async def land(self) -> Outcome | None:
        """Commit the summary that is ready, if the trigger has been reached."""
        due = self._is_drafted() and self.tokens >= self.budget.trigger
        return await self.compact() if due else None

    async def compact_soon(self) -> Outcome | None:
        """Commit a summary that is ready, and otherwise start one."""
        if self._is_drafted():
            return await self.compact()
        if not self.may_compact():
            return None
        if not self._in_background:
            return await self.compact()
        self.compactor.start(self.snapshot())
        return None

    async def compact(self, focus: str | None = None) -> Outcome:
        return await self._compact(replace(self.snapshot(), focus=focus))

    async def recover(self, overflow: ProviderError) -> Outcome:
        """Compact after the server refused a request as too large."""
        if overflow.window:
            self._learn_window(overflow.window)
        if overflow.prompt_tokens:
            self._meter.set(overflow.prompt_tokens, self.transcript.messages)
        if self.tokens > self.budget.limit:
            return await self._make_room(self.budget)
        return await self._make_room(self.budget.within(int(self.tokens * _SHRINK)))

    async def _make_room(self, budget: Budget) -> Outcome:
        self._require_compaction()
        patience = self.setup.policy.max_wait_seconds if self._in_background else None
        return await self._compact(replace(self.snapshot(), budget=budget, live=None), patience)

    async def _compact(self, now: Snapshot, patience: float | None = None) -> Outcome:
        outcome = await self.compactor.compact(now, patience)
        self._set_budget()
        if isinstance(outcome, Compacted):  # What the request is about may have just left.
            await self.recall()
        return outcome

    def _is_drafted(self) -> bool:
        return (draft := self.compactor.draft) is not None and draft.done

    def snapshot(self) -> Snapshot:
        warm = self.transcript.state.rhythm.is_warm(self.setup.clock.now())
        messages, live = self.transcript.messages[:], self.request() if warm else None
        return Snapshot(messages, self.budget, self.tokens, self.tool_tokens, live)

    async def rewrite(self, messages: list[Message]) -> None:
        """Change the view in a way that is no compaction. It starts a new prefix."""
        await self.transcript.rewrite(unbind_reasoning(messages))
        await self.remeasure()

    async def size_of(self, messages: list[Message]) -> int:
        """How large a request with these messages would be."""
        return await asyncio.to_thread((await self.snapshot().job()).total, messages)

    async def remeasure(self, tokens: int = 0) -> None:
        """The view has been replaced, by one of that size if it is known."""
        self._meter.set(tokens, self.transcript.messages if tokens else [])
        self.transcript.state.route.codex_thread = ""
        self.transcript.state.rhythm.warm_until = 0
        self.compactor.cancel()
        self._set_budget()
        await self.transcript.save_state()

    async def tell_standing(self, standing: Standing) -> None:
        """Between turns: bring the model up to date on rules, goal and memory."""
        messages = self.transcript.messages
        if is_request(last := messages[-1]) or last["role"] == "tool" or calls_of(last):
            return
        before, now = last_announced(messages), fit_facts(standing, self.budget.window)
        if before != now and (len(messages) == 1 or before["forgotten"] != now["forgotten"]):
            await self.rewrite(restate_standing(messages, now))
        elif notes := announce_changes(before, now):
            await self.transcript.append(*notes)

    async def recall(self) -> None:
        """Give a request that has not been sent yet the compacted passages that it concerns."""
        messages = self.transcript.messages
        if not (self.setup.recall and is_request(messages[-1])):
            return
        found = await find_quotations(
            messages[-1], self.seen_by_model(), self.transcript, self.budget
        )
        size = estimate_tokens_rough(found)
        if found and self.tokens + size <= self.budget.limit:
            if self._meter.through == len(messages):
                self._meter.tokens += size
            await self.transcript.annotate(found)

    def _require_compaction(self) -> None:
        if not self.setup.policy.enabled:
            raise ContextFull(
                "The conversation no longer fits the model's window and `compression.enabled` is "
                f"off. {Cure.COMPACT_OR_RESTART}"
            )

    def request(self) -> Request:
        room = self.budget.window - self.tokens
        return Request(
            self.transcript.messages[:],
            self.tools.schemas,
            max_tokens=max(min(room * 3 // 4, self.budget.window // 4), 1),
            cache_ttl=self.cache_ttl,
            session=self.transcript.lineage_id,
            compact_at=self._server_compacts_at,
        )

    def observe(self, usage: Usage) -> str | None:
        """Record what the last request cost. Return a warning if the server cut it short."""
        model, ttl = self.setup.model, self.cache_ttl
        self.transcript.record(Spend.at(model.endpoint, "reply", usage, ttl))
        self.transcript.state.rhythm.record(usage, ttl, self.setup.clock.now())
        counts = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        }
        self._builtin.update_from_response(counts)
        if self._guest:
            self._guest.tell("update_from_response", counts)
        window = self._meter.report(usage.prompt_tokens, self.transcript.messages)
        if not window or model.endpoint.server.name != "custom":
            return None
        if not self._learn_window(window):
            return None
        return (
            f"The model server keeps only about {window:,} tokens and drops the rest without "
            "saying so. I will work within that from now on. For more, raise the server's context "
            "length (in Ollama, OLLAMA_CONTEXT_LENGTH)."
        )

    def note_checkpoint(self) -> None:
        """The server has compacted. How small that made it shows in its next report."""
        self._meter.set(self.budget.fixed, self.transcript.messages)

    def _learn_window(self, window: int) -> bool:
        if window >= self.budget.window:
            return False
        log.warning(
            "%s holds %d tokens, not %d.", self.setup.model.name, window, self.budget.window
        )
        self._meter.window = window
        self.compactor.cancel()
        self._set_budget()
        return True
