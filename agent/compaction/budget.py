"""The trigger and every budget that follows from it, computed in one place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from agent.errors import ThreadkeepError

Rule = Literal[
    "threshold",
    "model_thresholds",
    "small_context_floor",
    "autoraise",
    "small window",
    "summariser",
]
Share = Annotated[float, Field(gt=0, le=1)]

_FLOOR_APPLIES_BELOW = 512_000
_AUTORAISE = 0.85
_WANTED_ROOM = 4_000
_MIN_ROOM = 500
_MAX_RAISE = 0.75
_MAX_EXTRACT_TOKENS = 4_000


class CompactionPolicy(BaseModel):
    """The `compression` settings that decide when to compact and what to keep."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool = True
    threshold: Share = 0.50
    model_thresholds: dict[str, Share] = {}
    small_context_floor: float = Field(default=0.75, ge=0, le=1)
    target_ratio: float = Field(default=0.20, ge=0.10, le=0.80)
    tail_mode: Literal["lean", "legacy"] = "lean"
    protect_last_n: int = Field(default=20, ge=1)
    min_tail_user_messages: int = Field(default=1, ge=1)
    background: bool = True
    max_wait_seconds: float = Field(default=60, ge=0, allow_inf_nan=False)
    codex_gpt55_autoraise: bool = True
    codex_app_server_auto: Literal["native", "hermes", "off"] = "native"
    codex_responses_native: bool = False
    codex_responses_compact_threshold: int = Field(default=200_000, gt=0)


class WindowTooSmall(ThreadkeepError):
    """The system prompt and tools leave a model no room for a conversation."""


@dataclass(frozen=True)
class Budget:
    """The sizes, in tokens, that one conversation on one model works to."""

    window: int
    limit: int  # The largest request that leaves room for a reply.
    fixed: int  # The system prompt and tool schemas.
    trigger: int
    rule: Rule  # The last rule that moved the trigger.
    tail: int  # For the latest messages, which a compaction keeps.
    summary_ceiling: int
    extracts: int  # For the parts of a summary that code builds in lean mode.
    notices: tuple[str, ...] = ()

    @property
    def due_at(self) -> int:
        """The size at which a compaction is due: the trigger, unless no request that large fits."""
        return min(self.trigger, self.limit)

    @property
    def room(self) -> int:
        """What the conversation may take before it is compacted."""
        return self.due_at - self.fixed

    @property
    def target(self) -> int:
        """The size that a compaction aims for."""
        return self.fixed + self.room // 2

    def summary_tokens(self, summarised: int) -> int:
        """How long a summary of that many tokens may be."""
        return min(max(summarised // 5, 2_000), self.summary_ceiling)

    def within(self, limit: int) -> "Budget":
        """This budget scaled down for one request, when a server refuses what should have fit."""
        limit = min(self.limit, max(limit, self.fixed + _MIN_ROOM))
        return replace(
            self,
            limit=limit,
            tail=min(self.tail, limit // 5),
            summary_ceiling=min(self.summary_ceiling, limit // 10),
            extracts=min(self.extracts, limit // 20),
        )


def resolve_model_threshold(
    model: str, model_thresholds: Mapping[str, float] | None, default: float
) -> float:
    """The value of the longest key that occurs in the model's name, before any floor."""
    key = _longest_match(model, model_thresholds or {})
    return model_thresholds[key] if model_thresholds and key else default


def _longest_match(model: str, model_thresholds: Mapping[str, float]) -> str:
    return max((key for key in model_thresholds if key in model), key=len, default="")


def compute_budget(
    policy: CompactionPolicy,
    model: str,
    window: int,
    fixed: int = 0,
    summariser_window: int | None = None,
    autoraise: bool = False,
) -> Budget:
    """Apply the rules in order: override, floor, autoraise, small-window room, summariser check."""
    highest = int(window * _MAX_RAISE)
    _require_room(fixed, highest, f"{model}'s window of {window:,} tokens")
    share, rule, notices = _threshold(policy, model, window)
    if autoraise and policy.codex_gpt55_autoraise and share < _AUTORAISE:
        share = _AUTORAISE
        rule = "autoraise"
        notices = ()
    trigger = round(share * window)

    with_room = min(fixed + _WANTED_ROOM, highest)
    if trigger < with_room:
        trigger = with_room
        rule = "small window"
    if summariser_window and summariser_window < trigger:
        _require_room(fixed, summariser_window, f"The summariser's {summariser_window:,} tokens")
        notices += (
            f"The summary model holds {summariser_window:,} tokens, so compaction starts there "
            f"instead of at {trigger:,}.",
        )
        trigger = summariser_window
        rule = "summariser"

    legacy_tail = round(trigger * policy.target_ratio)
    lean_tail = min(max(window // 40, 10_000), 25_000, legacy_tail)
    return Budget(
        window=window,
        limit=window - min(window // 10, 8_192),
        fixed=fixed,
        trigger=trigger,
        rule=rule,
        tail=lean_tail if policy.tail_mode == "lean" else legacy_tail,
        summary_ceiling=min(window // 20, 12_000),
        extracts=min(trigger // 10, _MAX_EXTRACT_TOKENS) if policy.tail_mode == "lean" else 0,
        notices=notices,
    )


def largest_fixed(window: int, summariser_window: int | None) -> int:
    """The most that the system prompt and tools may take before the window is refused."""
    return min(int(window * _MAX_RAISE), summariser_window or window) - _MIN_ROOM


def _threshold(
    policy: CompactionPolicy, model: str, window: int
) -> tuple[float, Rule, tuple[str, ...]]:
    """The trigger as a share of the window, the rule that set it, and what to tell the user."""
    key = _longest_match(model, policy.model_thresholds)
    if not key:
        return policy.threshold, "threshold", ()
    share = policy.model_thresholds[key]
    floor = policy.small_context_floor
    if window >= _FLOOR_APPLIES_BELOW or share >= floor:
        return share, "model_thresholds", ()
    notice = (
        f"The threshold for {model} is raised from {share:.0%} to {floor:.0%}, as its window is "
        f"under {_FLOOR_APPLIES_BELOW:,} tokens. Set `small_context_floor: 0` to keep {share:.0%}."
    )
    return floor, "small_context_floor", (notice,)


def _require_room(fixed: int, available: int, what: str) -> None:
    if fixed + _MIN_ROOM > available:
        raise WindowTooSmall(
            f"{what} is too small: the system prompt and tools alone take about {fixed:,}. "
            "Give the server a larger context, correct `context_length`, or choose another model."
        )
