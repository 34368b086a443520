"""The choices that an agent runs under."""

from dataclasses import dataclass, field

from agent.clock import REAL_TIME, Clock
from agent.compaction.budget import CompactionPolicy
from agent.context_compressor import ContextCompressor
from agent.providers.model import Model
from agent.session.loop_guard import TurnLimits


@dataclass(frozen=True)
class AgentOptions:
    """The models and settings of one agent. Other options need a new agent."""

    model: Model
    policy: CompactionPolicy = field(default_factory=CompactionPolicy)
    summary_model: Model | None = None  # None: the main model writes the summaries.
    cache_ttl: str | None = None  # None: the conversation's pauses decide.
    clock: Clock = REAL_TIME
    recall: bool = True
    limits: TurnLimits = field(default_factory=TurnLimits)
    builtin: type[ContextCompressor] = ContextCompressor  # The engine, unless a plugin has one.
