"""How far a turn has come, so that one that goes round in circles ends. It outlives a restart."""

import zlib
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict, Field

from agent.errors import Cure
from agent.messages import ToolCall, arguments_of

_IDLE_COMPACTIONS = 3  # So two whole stretches between compactions have brought nothing new.
_PATIENCE_FOR_POLLING = 4  # The same call with new results gets this many times the repeats.


class TurnLimits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    steps_per_turn: int = Field(default=300, ge=1)
    repeated_calls: int = Field(default=6, ge=1)


@dataclass
class LoopGuard:
    steps: int = 0
    seen: list[int] = field(default_factory=list)  # Each call together with its result.
    repeats: int = 0  # Calls since the last that brought something new,
    compactions: int = 0  # and compactions since then.
    last_call: int = 0
    in_a_row: int = 0

    def note_call(self, call: ToolCall, result: str) -> None:
        asked = zlib.crc32(ascii((call["function"]["name"], arguments_of(call))).encode())
        self.in_a_row, self.last_call = self.in_a_row + 1 if asked == self.last_call else 0, asked
        if (step := zlib.crc32(result.encode(errors="replace"), asked)) in self.seen:
            self.repeats += 1
        else:
            self.seen.append(step)
            self.repeats = self.compactions = 0

    def reason_to_stop(self, limits: TurnLimits) -> str | None:
        if self.steps > limits.steps_per_turn:
            return f"I stopped after {limits.steps_per_turn} steps. Tell me if I should go on."
        if (
            self.repeats >= limits.repeated_calls
            or self.in_a_row >= limits.repeated_calls * _PATIENCE_FOR_POLLING
            or self.compactions >= _IDLE_COMPACTIONS
        ):
            return (
                "I have stopped, because I kept repeating steps without getting further. "
                f"{Cure.SPLIT_TASK}"
            )
        return None
