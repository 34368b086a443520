"""What is said at start-up about the model, its window and the engine."""

from agent.context.context import Context
from agent.context.options import AgentOptions
from agent.engines.registry import EngineSpec
from agent.tools.registry import ToolError
from gateway.config.home import Config
from gateway.conversation.conversation import SYSTEM
from gateway.envelopes import NOBODY
from gateway.models.describe import describe_caching, describe_model, trigger_notices
from gateway.store.transcript import TranscriptStore
from gateway.tools.factory import ToolFactory
from gateway.tools.scope import ToolScope


def describe_start(
    config: Config,
    options: AgentOptions,
    engine: EngineSpec,
    transcripts: TranscriptStore,
    tools: ToolFactory,
) -> list[str]:
    """The lines to print. They measure an empty conversation, which refuses too small a window."""
    transcript = transcripts.blank(SYSTEM)
    scope = ToolScope(transcript, config.home.workspace(0), lambda: NOBODY, _refuse_to_pin)
    window = options.model.limits.window
    engine_tools = options.builtin.tools(transcript, window)
    context = Context(transcript, options, tools.basic_tools(scope, window), engine_tools)
    return [
        *config.warnings,
        *describe_model(context),
        *trigger_notices(context, config),
        describe_caching(context),
        f"Context engine: {engine.name} ({engine.source})",
    ]


async def _refuse_to_pin(rule: str) -> str:
    raise ToolError("This is no conversation.")
