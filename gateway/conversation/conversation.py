"""A conversation with its transcript, model and tools, and the recent ones kept in memory."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from importlib.resources import files
from typing import Literal, Self
from zoneinfo import ZoneInfo

from agent.codex.agent import CodexContext
from agent.codex.model import CodexModel
from agent.context.context import AgentOptions, Context
from agent.context.scheduler import Drafter
from agent.errors import ThreadkeepError
from agent.events import Compacted
from agent.messages import Message, calls_of
from agent.tokens import estimate_tokens_rough
from gateway.access.approvals import Approvals
from gateway.access.gate import Gate
from gateway.config.home import Config
from gateway.conversation.fact_learner import FactLearner
from gateway.delivery.sender import Delivery
from gateway.envelopes import Chat, Incoming
from gateway.models.registry import ModelRegistry
from gateway.plugins.engines import PluginSession
from gateway.plugins.hooks import Hooks
from gateway.runtime import metrics
from gateway.store import sessions, standing
from gateway.store.sessions import Session
from gateway.store.transcript import Storage, StoredTranscript
from gateway.tools.offered import Toolset
from gateway.tools.shared import SharedTools

log = logging.getLogger(__name__)

SYSTEM: Message = {
    "role": "system",
    "content": files(__package__).joinpath("system_prompt.txt").read_text(encoding="utf-8").strip(),
}

_KEPT_IN_MEMORY = 256
_BYTES_IN_MEMORY = 8_000_000
_BYTES_OF_THE_PRECIOUS = 64_000_000
_BYTES_A_MESSAGE = 2_000  # Beside its text.
_NOBODY = Incoming(Chat("", ""), "", "", "", "", 0)


@dataclass(frozen=True)
class Services:
    config: Config
    storage: Storage
    models: ModelRegistry
    hooks: Hooks
    memory: FactLearner
    delivery: Delivery
    gate: Gate
    approvals: Approvals
    shed: SharedTools
    drafter_for: Callable[[int], Drafter | None] = lambda conversation_id: None

    async def zone(self, conversation_id: int) -> tzinfo:
        chosen = await standing.time_zone(self.storage.database, conversation_id)
        return ZoneInfo(chosen or self.config.settings.chat.timezone)


class Conversation:
    def __init__(self, services: Services, transcript: StoredTranscript) -> None:
        self.id = transcript.session.conversation_id
        self.transcript = transcript
        self.services = services
        self.database = services.storage.database
        self._model = transcript.model
        self._context: Context | None = None
        self._visit: PluginSession | None = None
        self._weighed: tuple[list[Message], int, int] = [], 0, 0
        self.workspace = services.config.home.workspace(self.id)
        self.asker = _NOBODY  # The message whose turn it is, or last was.

    @property
    def toolset(self) -> Toolset:
        """Kept, it would make a cycle, and a dropped conversation would linger in memory."""
        return Toolset(self)

    @classmethod
    async def open(cls, services: Services, conversation_id: int) -> Self:
        return cls(services, await StoredTranscript.open(services.storage, conversation_id, SYSTEM))

    async def context(self) -> Context:
        fallback = self.transcript.state.route.fallback
        listed = fallback in self.services.config.settings.model.fallbacks
        setup = await self.services.models.setup(fallback if listed else self._model)
        if self._context is None or self._context.setup != setup:
            self._context = await self._new_context(setup)
        return self._context

    async def _new_context(self, setup: AgentOptions) -> Context:
        self.release()
        config = self.services.config
        tools = await self.toolset.every(setup.model.limits.window)
        if isinstance(setup.model, CodexModel):
            return CodexContext(
                self.transcript, setup, tools, self.workspace, self.toolset.owner_approves
            )
        self._visit = self._visit or await PluginSession.begin(
            self.services.models.engine,
            config,
            config.home.engine_storage(self.id),
            self.transcript.session,
            platform=self.asker.chat.platform,
            model=setup.model.name,
        )
        guest = self._visit.guest if self._visit else None
        context = Context(self.transcript, setup, tools, guest, self._remember)
        context.compactor.drafter = self.services.drafter_for(self.id)
        return context

    async def leave(self, reset: bool = False) -> None:
        """The session is over, or set aside until the next start."""
        self.release()
        visit, self._visit = self._visit, None
        if visit:
            await visit.end(self.transcript.session, self.transcript.messages, reset)

    def weight(self) -> int:
        """About how many bytes it takes in memory."""
        messages, (weighed, length, weight) = self.transcript.messages, self._weighed
        length, weight = (length, weight) if messages is weighed else (0, 0)
        self._weighed = messages, len(messages), weight + sum(map(_weight, messages[length:]))
        return self._weighed[2]

    @property
    def has_unsaved_work(self) -> bool:
        """Whether it holds what the database does not: a prepared summary or a plugin's engine."""
        return bool(self._visit or (self._context and self._context.compactor.draft))

    def _remember(self) -> None:
        self.services.memory.learn_soon(self.transcript.session, self.asker.identity)

    def release(self) -> None:
        """Drop the context, and with it any summary that is being prepared."""
        if self._context:
            self._context.compactor.cancel()
        self._context = None

    async def settle(self) -> None:
        """With no turn running: wait for the summary that is being prepared, and use it if due."""
        if (context := self._context) and (draft := context.compactor.draft):
            await draft.wait()
            if isinstance(outcome := await context.land(), Compacted):
                await self.announce(outcome)
        await self.leave()

    async def switch_model(self, choice: str | None) -> Context:
        """Nothing changes unless the model can be used."""
        context = await self._new_context(await self.services.models.setup(choice))
        await sessions.choose_model(self.database, self.id, choice)
        self._model, self._context = choice, context
        self.transcript.state.route.fallback = ""
        await self.transcript.save_state()
        return context

    async def start_afresh(self) -> None:
        await self.leave(reset=True)
        self._remember()
        self.transcript = await self.transcript.start_afresh(SYSTEM)

    async def resume(self, earlier: Session) -> None:
        await self.leave()
        self.transcript = await self.transcript.resume(earlier)

    async def pin(self, rule: str) -> str:
        now = await self.transcript.standing()
        if rule not in now["pins"]:
            check_allowance(
                [*now["pins"], now["goal"], now["persona"], rule],
                (await self.context()).budget.window,
            )
            await standing.change(self.database, self.transcript.session, "pin", [rule])
        return "Pinned. Tell the user; /unpin removes it."

    async def choose(self, kind: Literal["goal", "persona"], text: str) -> None:
        now = await self.transcript.standing()
        if text:
            other = now["persona"] if kind == "goal" else now["goal"]
            check_allowance([*now["pins"], other, text], (await self.context()).budget.window)
        await standing.choose(self.database, self.transcript.session, kind, text)

    async def announce(self, compacted: Compacted) -> None:
        if self._context and self.services.shed.servers:  # The prefix is new anyway.
            window = self._context.setup.model.limits.window
            self._context.offer(await self.toolset.every(window, refresh=True))
        session = self.transcript.session
        details = {
            "platform": self.asker.chat.platform,
            "session_id": session.id,
            "old_session_id": "" if compacted.in_place else session.parent_session_id,
            "in_place": compacted.in_place,
            "compression_count": session.compactions,
            "tokens_before": compacted.tokens_before,
            "tokens_after": compacted.tokens_after,
        }
        log.info("session:compress in session %s", session.id, extra={"fields": details})
        metrics.count("compactions", self.services.models.engine.name)
        await self.services.hooks.emit("session:compress", details)
        if self._visit:
            await self._visit.hooks.emit("session:compress", details)
        if self._visit and not compacted.in_place:
            self._visit.follow(session)


def check_allowance(rules: Sequence[str], window: int) -> None:
    """Rules and goal are never shortened, so together they may take only so much."""
    tokens, allowed = sum(map(estimate_tokens_rough, rules)), min(window // 10, 4_000)
    if tokens > allowed:
        raise ThreadkeepError(
            f"Rules, goal and persona would take about {tokens:,} tokens, and this model has "
            f"room for {allowed:,}. Shorten it, or remove a rule with /unpin."
        )


def _weight(message: Message) -> int:
    text = len(message.get("content") or "") + len(message.get("attached", ""))
    bulky = (*message.get("images", ()), *(c["function"]["arguments"] for c in calls_of(message)))
    return _BYTES_A_MESSAGE + text + sum(map(len, bulky))


class ConversationCache:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._recent: dict[int, Conversation] = {}
        self._weights: dict[int, int] = {}

    async def get(self, conversation_id: int) -> Conversation:
        if conversation_id not in self._recent:
            self._recent[conversation_id] = await Conversation.open(self._services, conversation_id)
        self._weights.pop(conversation_id, None)  # While it is in use it is not dropped.
        return self._recent[conversation_id]

    def weigh(self, conversation_id: int) -> None:
        """After some work on it: drop those that have rested longest, if there is too much."""
        if cached := self.cached(conversation_id):
            self._weights[conversation_id] = cached.weight()
        for precious, room in [(False, _BYTES_IN_MEMORY), (True, _BYTES_OF_THE_PRECIOUS)]:
            alike = [key for key in self._weights if self._recent[key].has_unsaved_work == precious]
            for place, key in enumerate(reversed(alike)):
                room -= self._weights[key]
                if key != conversation_id and (room < 0 or place >= _KEPT_IN_MEMORY):
                    self.forget(key)

    def cached(self, conversation_id: int) -> Conversation | None:
        return self._recent.get(conversation_id)

    def check(self, conversation_id: int, writer: str | None) -> None:
        """Drop our copy if someone else has had the session since."""
        if (cached := self.cached(conversation_id)) and cached.transcript.session.writer != writer:
            self.forget(conversation_id)

    def forget(self, conversation_id: int) -> None:
        """Have the next turn read it from the database again."""
        self._weights.pop(conversation_id, None)
        if conversation := self._recent.pop(conversation_id, None):
            conversation.release()

    def __iter__(self) -> Iterator[Conversation]:
        return iter(list(self._recent.values()))
