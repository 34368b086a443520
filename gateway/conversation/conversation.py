"""A conversation in memory."""

import logging
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path

from agent.context.options import AgentOptions
from agent.context.scheduler import CompactionScheduler
from agent.engines.plugin_engine import PluginInstance
from agent.events import Compacted
from agent.interface import Agent
from agent.messages import Message
from agent.providers.errors import ProviderError
from agent.providers.tuning import Effort
from gateway.conversation.agents import AgentFactory
from gateway.conversation.fact_learner import FactLearner
from gateway.conversation.fallback import Fallbacks
from gateway.conversation.rules import Rules
from gateway.envelopes import NOBODY, Incoming
from gateway.plugins.engines import PluginSession
from gateway.plugins.hooks import Hooks
from gateway.runtime import metrics
from gateway.store import sessions
from gateway.store.db.database import Database
from gateway.store.effects import Change
from gateway.store.sessions import ModelChoice, Session
from gateway.store.standing import ChatChoices
from gateway.store.transcript import StoredTranscript
from gateway.tools.scope import ToolScope

log = logging.getLogger(__name__)

SYSTEM: Message = {
    "role": "system",
    "content": files(__package__).joinpath("system_prompt.txt").read_text(encoding="utf-8").strip(),
}


class Conversation:
    """A conversation's current transcript, and the agent that works on it.

    The agent is made on first need, and again whenever the model or the session changes. Its tools
    refer back to the conversation, so call `release` before dropping one.
    """

    def __init__(
        self,
        transcript: StoredTranscript,
        workspace: Path,
        database: Database,
        agents: AgentFactory,
        fallbacks: Fallbacks,
        facts: FactLearner,
        hooks: Hooks,
    ) -> None:
        self.id = transcript.session.conversation_id
        self.transcript = transcript
        self.workspace = workspace
        self._database = database
        self._agents = agents
        self._fallbacks = fallbacks
        self._facts = facts
        self._hooks = hooks
        self.choice = transcript.choice
        self._asker = NOBODY
        self._agent: Agent | None = None
        self._plugin: PluginSession | None = None

    def serve(self, asker: Incoming) -> None:
        """It is this message's turn: its sender pays, approves, and gets what tools send."""
        self._asker = asker
        self.transcript.charges.payer = asker.identity

    @property
    def rules(self) -> Rules:
        return Rules(self._database, self.transcript, self.agent)

    # The agent

    async def agent(self, choices: ChatChoices | None = None) -> Agent:
        """The agent for the model that answers now. Pass the choices if they have been read."""
        fallback = self._fallbacks.current(self.transcript.state)
        options = await self._options(fallback or self.choice.model)
        if self._agent is None or self._agent.context.options != options:
            self._agent = await self._new_agent(options, choices)
        return self._agent

    async def _options(self, model: str | None) -> AgentOptions:
        options = await self._agents.options(model)
        effort = self.choice.reasoning_effort
        return replace(options, model=options.model.with_effort(effort)) if effort else options

    async def _new_agent(self, options: AgentOptions, choices: ChatChoices | None = None) -> Agent:
        self.release()
        return await self._agents.create(
            options,
            self._tool_scope(),
            choices or await self.transcript.choices(),
            get_plugin=partial(self._plugin_instance, options.model.name),
            on_compaction=self._learn_facts,
        )

    def _tool_scope(self) -> ToolScope:
        return ToolScope(self.transcript, self.workspace, lambda: self._asker, self._pin_for_model)

    async def _pin_for_model(self, rule: str) -> str:
        await self.rules.pin(rule)
        return "Pinned. Tell the user; /unpin removes it."

    async def _plugin_instance(self, model: str) -> PluginInstance | None:
        """It lasts for the session, through any change of model."""
        if self._plugin is None:
            self._plugin = await self._agents.start_plugin(
                self.transcript.session, platform=self._asker.chat.platform, model=model
            )
        return self._plugin.instance if self._plugin else None

    @property
    def scheduler(self) -> CompactionScheduler | None:
        """The agent's, if there is an agent yet and it has one."""
        return self._agent.scheduler if self._agent else None

    @property
    def has_unsaved_work(self) -> bool:
        """Whether it holds what the database does not: a draft, or a plugin's engine."""
        return bool(self._plugin or (self.scheduler and self.scheduler.has_unsaved_draft))

    def release(self) -> None:
        """Drop the agent, and with it any draft."""
        if self.scheduler:
            self.scheduler.discard_draft()
        self._agent = None

    # Models

    async def switch_model(self, model: str | None) -> Agent:
        """Make this the chat's model. Nothing changes unless it can be used."""
        agent = await self._new_agent(await self._options(model))
        await self._choose(replace(self.choice, model=model))
        self._agent = agent
        self._fallbacks.clear(self.transcript.state)
        await self.transcript.save_state()
        return agent

    async def choose_effort(self, effort: Effort | None) -> None:
        await self._choose(replace(self.choice, reasoning_effort=effort))

    async def _choose(self, choice: ModelChoice) -> None:
        await sessions.choose_model(self._database, self.id, choice)
        self.choice = choice

    async def fall_back(self, error: ProviderError, failed: set[str]) -> str:
        return await self._fallbacks.switch(self.transcript.state, self.agent, error, failed)

    async def return_to_usual_model(self) -> str | None:
        return await self._fallbacks.switch_back(self.transcript.state, self.agent)

    # Sessions

    async def start_afresh(self) -> Change[StoredTranscript]:
        """Leave this session, and return the change that opens a new one."""
        await self.leave(reset=True)
        self._learn_facts()
        return replace(self.transcript.start_afresh(SYSTEM), adopt=self._enter)

    async def resume(self, earlier: Session) -> Change[StoredTranscript]:
        """Leave this session, and return the change that opens an earlier one."""
        await self.leave()
        return replace(await self.transcript.resume(earlier), adopt=self._enter)

    def _enter(self, transcript: StoredTranscript) -> None:
        self.transcript = transcript

    async def leave(self, reset: bool = False) -> None:
        """Release the agent, and tell a plugin's engine that its session is over for now."""
        self.release()
        plugin, self._plugin = self._plugin, None
        if plugin:
            await plugin.end(self.transcript.session, self.transcript.messages, reset)

    async def settle(self) -> None:
        """Before a shutdown, with no turn running: land a draft that is due, and leave."""
        outcome = await self.scheduler.settle() if self.scheduler else None
        if isinstance(outcome, Compacted):
            await self.after_compaction(outcome)
        await self.leave()

    # Compactions

    def _learn_facts(self) -> None:
        self._facts.learn_soon(self.transcript.session, self._asker.identity)

    async def after_compaction(self, compacted: Compacted) -> None:
        """Refresh the tools, since the prefix is new anyway, and emit `session:compress`."""
        if self._agent:
            await self._agents.refresh_tools(self._agent, self._tool_scope())
        session = self.transcript.session
        details = {
            "platform": self._asker.chat.platform,
            "session_id": session.id,
            "old_session_id": "" if compacted.in_place else session.parent_session_id,
            "in_place": compacted.in_place,
            "compression_count": session.compactions,
            "tokens_before": compacted.tokens_before,
            "tokens_after": compacted.tokens_after,
        }
        log.info("session:compress in session %s", session.id, extra={"fields": details})
        metrics.COMPACTIONS.labels(self._agents.engine_name).inc()
        await self._hooks.emit("session:compress", details)
        if self._plugin:
            await self._plugin.hooks.emit("session:compress", details)
            if not compacted.in_place:
                self._plugin.follow_rotation(session)
