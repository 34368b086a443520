"""What a session remembers beside its messages."""

from dataclasses import dataclass, field

from agent.session.backoff import Backoff
from agent.session.cache_ttl import CacheTtl
from agent.session.loop_guard import LoopGuard
from agent.session.token_meter import TokenMeter


@dataclass
class ServerSide:
    """What is known of a server that compacts for us."""

    compaction_refused: bool = False  # It has refused to, so it is not asked again.
    thread: str = ""  # The Codex thread that holds a copy of the view.
    boundary: int = 0  # The id of the last message before that thread's latest compaction.


@dataclass
class CodexInput:
    """What the Codex thread has been given."""

    last_message: int = 0
    needs_rules: bool = False


@dataclass
class Fallback:
    """The model that answers while the usual one is failing, and when to try that again."""

    model: str = ""
    until: float = 0


@dataclass
class Notices:
    """The subjects of the model's notices that this chat has been given."""

    given: list[str] = field(default_factory=list)


@dataclass
class SessionState:
    """What has to survive a restart. It is saved with every write to the transcript.

    Each piece has one writer, named beside it. Any other part goes through that writer.
    """

    meter: TokenMeter = field(default_factory=TokenMeter)  # Context
    cache: CacheTtl = field(default_factory=CacheTtl)  # Context
    server: ServerSide = field(default_factory=ServerSide)  # Context
    backoff: Backoff = field(default_factory=Backoff)  # Throttle
    loop_guard: LoopGuard = field(default_factory=LoopGuard)  # LoopAgent
    notices: Notices = field(default_factory=Notices)  # Context
    codex: CodexInput = field(default_factory=CodexInput)  # CodexAgent
    fallback: Fallback = field(default_factory=Fallback)  # The host

    def for_next_session(self) -> "SessionState":
        """A blank state that keeps the TTL and the notices, since the people stay the same."""
        cache = CacheTtl(self.cache.ttl, self.cache.advantage)
        return SessionState(cache=cache, notices=self.notices)
