"""What a user has chosen for one model, beyond where it is served."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
HIGH_EFFORTS = EFFORTS[EFFORTS.index("high") :]


@dataclass(frozen=True)
class Prices:
    """US dollars for a million tokens. A cache price that is not set is that of `input`."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True)
class Tuning:
    """One model's settings. What is None or empty is not sent."""

    temperature: float | None = None
    max_tokens: int | None = None  # The longest reply to a person. Summaries have their own limit.
    reasoning_effort: Effort | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    extra_headers: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    tools: bool = True
    vision: bool = True
    context_length: int | None = None
    prices: Prices | None = None
