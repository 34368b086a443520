"""The interface of a context engine: the part that decides what the model gets to see."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from typing import Any

from agent.messages import Json, Message


class ContextEngine(ABC):
    """The base class of context engines, which decide when and how a history is compacted.

    One instance serves one session. Messages are dicts in OpenAI chat form, system message first.
    `compress` and `handle_tool_call` may be coroutines; plain ones run in a thread.
    """

    last_prompt_tokens: int = 0
    last_completion_tokens: int = 0
    last_total_tokens: int = 0
    threshold_tokens: int = 0
    context_length: int = 0
    compression_count: int = 0
    threshold_percent: float = 0.50
    protect_first_n: int = 3
    protect_last_n: int = 20

    @property
    @abstractmethod
    def name(self) -> str:
        """The value of `context.engine` that selects this engine."""

    @abstractmethod
    def update_from_response(self, usage: Mapping[str, int]) -> None:
        """Take note of `prompt_tokens`, `completion_tokens` and `total_tokens`."""

    @abstractmethod
    def should_compress(self, prompt_tokens: int | None = None) -> bool:
        """Whether a prompt of that size should be compacted. Asked before each model call."""

    @abstractmethod
    def compress(
        self,
        messages: list[Message],
        current_tokens: int | None = None,
        focus_topic: str | None = None,
    ) -> list[Message] | Awaitable[list[Message]]:
        """Return a valid, smaller list that still holds the user's latest request."""

    def update_model(
        self,
        model: str,
        context_length: int,
        base_url: str = "",
        api_key: str = "",
        provider: str = "",
        api_mode: str = "",
    ) -> None:
        """Take note of the model and its window, at the start and on every switch.

        An engine that overrides this sets its own threshold.
        """
        self.context_length = context_length
        self.threshold_tokens = int(context_length * self.threshold_percent)

    def get_tool_schemas(self) -> list[Json]:
        """The engine's own tools, each as a bare name, description and parameters."""
        return []

    def handle_tool_call(self, name: str, args: Json, **kwargs: Any) -> str | Awaitable[str]:
        """Run one of the engine's own tools, and return the result that the model reads."""
        return json.dumps({"error": f"{self.name} has no tool named {name}"})

    def get_status(self) -> Json:
        """The engine's figures: how full the window is, and how often it has compacted."""
        used = 100 * self.last_prompt_tokens / self.context_length if self.context_length else 0
        return {
            "last_prompt_tokens": self.last_prompt_tokens,
            "threshold_tokens": self.threshold_tokens,
            "context_length": self.context_length,
            "usage_percent": min(used, 100),
            "compression_count": self.compression_count,
        }

    def on_session_start(self, session_id: str, **kwargs: Any) -> None:  # noqa: B027
        """Called before the engine's first turn in a session."""

    def on_session_end(self, session_id: str, messages: list[Message]) -> None:  # noqa: B027
        """Called when the session is left."""

    def on_session_reset(self) -> None:
        """Forget the session's counts."""
        self.last_prompt_tokens = self.last_completion_tokens = self.last_total_tokens = 0
        self.compression_count = 0
