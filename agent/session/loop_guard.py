"""Ends a turn that goes round in circles."""

import zlib
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict, Field

from agent.errors import Cure
from agent.messages import ToolCall, arguments_of

_MAX_IDLE_COMPACTIONS = 3  # So two whole stretches between compactions have brought nothing new.
_POLLING_FACTOR = 4  # The same call with new results may be repeated this many times as often.


class TurnLimits(BaseModel):
    """The `limits` settings that bound one turn."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    steps_per_turn: int = Field(default=300, ge=1)
    repeated_calls: int = Field(default=6, ge=1)


@dataclass
class LoopGuard:
    """How far the running turn has come. A call makes progress if it, with its result, is new."""

    steps: int = 0
    seen: list[int] = field(default_factory=list)  # A hash of each call together with its result.
    repeats: int = 0  # Calls since the last that made progress,
    compactions: int = 0  # and compactions since then.
    last_call: int = 0  # A hash of the last call alone,
    in_a_row: int = 0  # and how often it has been repeated.

    def note_call(self, call: ToolCall, result: str) -> None:
        call_hash = zlib.crc32(ascii((call["function"]["name"], arguments_of(call))).encode())
        self.in_a_row = self.in_a_row + 1 if call_hash == self.last_call else 0
        self.last_call = call_hash

        step_hash = zlib.crc32(result.encode(errors="replace"), call_hash)
        if step_hash in self.seen:
            self.repeats += 1
        else:
            self.seen.append(step_hash)
            self.repeats = self.compactions = 0

    def reason_to_stop(self, limits: TurnLimits) -> str | None:
        if self.steps > limits.steps_per_turn:
            return f"I stopped after {limits.steps_per_turn} steps. Tell me if I should go on."
        if (
            self.repeats >= limits.repeated_calls
            or self.in_a_row >= limits.repeated_calls * _POLLING_FACTOR
            or self.compactions >= _MAX_IDLE_COMPACTIONS
        ):
            return (
                "I have stopped, because I kept repeating steps without getting further. "
                f"{Cure.SPLIT_TASK}"
            )
        return None
