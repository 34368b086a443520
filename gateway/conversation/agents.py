"""Which kind of agent a conversation gets, with which tools and engine."""

from collections.abc import Awaitable, Callable
from functools import partial

from agent.codex.agent import CodexAgent
from agent.context.drafts import Drafts
from agent.context.options import AgentOptions
from agent.engines.plugin_engine import PluginInstance
from agent.interface import Agent
from agent.loop import LoopAgent
from agent.providers.endpoint import APP_SERVER
from gateway.config.home import Config
from gateway.models.registry import ModelRegistry
from gateway.plugins.engines import PluginSession
from gateway.store.sessions import Session
from gateway.store.standing import ChatChoices
from gateway.store.transcript import StoredTranscript
from gateway.tools.factory import ToolFactory
from gateway.tools.scope import ToolScope

DraftsFor = Callable[[StoredTranscript], Drafts]


class AgentFactory:
    """Makes agents from the settings. `drafts_for` says where their drafts are written."""

    def __init__(
        self, config: Config, models: ModelRegistry, tools: ToolFactory, drafts_for: DraftsFor
    ) -> None:
        self.engine_name = models.engine.name
        self._config = config
        self._models = models
        self._tools = tools
        self._drafts_for = drafts_for

    async def options(self, choice: str | None) -> AgentOptions:
        return await self._models.options(choice)

    async def create(
        self,
        options: AgentOptions,
        scope: ToolScope,
        choices: ChatChoices,
        get_plugin: Callable[[], Awaitable[PluginInstance | None]],
        on_compaction: Callable[[], None],
    ) -> Agent:
        transcript = scope.transcript
        tools = await self._tools.all_tools(scope, options.model.limits.window, choices)
        if options.model.endpoint.api_mode == APP_SERVER:
            approve = partial(self._tools.ask_owner, scope)
            codex = self._models.codex
            return CodexAgent(transcript, options, tools, codex, scope.workspace, approve)
        return LoopAgent(
            transcript,
            options,
            tools,
            plugin=await get_plugin(),
            drafts=self._drafts_for(transcript),
            on_compaction=on_compaction,
        )

    async def refresh_tools(self, agent: Agent, scope: ToolScope) -> None:
        """Ask the MCP servers for their tools again. That starts a new prefix."""
        if self._tools.has_mcp_servers:
            window = agent.context.options.model.limits.window
            choices = await scope.transcript.choices()
            tools = await self._tools.all_tools(scope, window, choices, refresh=True)
            agent.context.set_tools(tools)

    async def start_plugin(self, session: Session, **details: str) -> PluginSession | None:
        """A session's own instance of the engine, if a plugin's is selected."""
        storage = self._config.home.engine_storage(session.conversation_id)
        engine = self._models.engine
        return await PluginSession.start(engine, self._config, storage, session, **details)
