"""Opaque reasoning after the history before it has changed.

Claude signs each thinking block together with everything before it, so an edit turns the blocks
that follow into a permanent 400. Other servers demand their reasoning back, so theirs stays.
"""

from collections.abc import Sequence

from agent.messages import Message, is_checkpoint, is_request, without


def unbind_reasoning(messages: Sequence[Message]) -> list[Message]:
    """Strip bound reasoning. A running tool loop keeps its own, marked for the API to drop."""
    running = len(messages)
    if messages and messages[-1]["role"] == "tool":
        running = max((i for i, m in enumerate(messages) if is_request(m)), default=0)
    return [_unbind(message, keep=i >= running) for i, message in enumerate(messages)]


def _unbind(message: Message, *, keep: bool) -> Message:
    data = message.get("provider_data")
    if is_checkpoint(message):  # It would stand in for the history as it was.
        return without(message, "provider_data")
    if not data or not data.get("bound"):
        return message
    if keep:
        return {**message, "provider_data": {**data, "stale": True}}
    return without(message, "provider_data")


def strip_reasoning(messages: Sequence[Message]) -> list[Message]:
    """Strip all of it, for when a server has refused what it once issued."""
    return [without(message, "provider_data") for message in messages]
