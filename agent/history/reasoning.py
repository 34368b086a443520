"""Removing the opaque reasoning that a changed history makes invalid.

Claude signs each thinking block together with everything before it ("bound" reasoning), so an edit
turns the blocks that follow into a permanent 400. Other servers demand their reasoning back, so
theirs stays.
"""

from collections.abc import Sequence

from agent.messages import Message, is_checkpoint, is_request, without


def unbind_reasoning(messages: Sequence[Message]) -> list[Message]:
    """Strip bound reasoning and server checkpoints from a history that has been edited.

    A tool loop that is still running keeps its reasoning, marked as stale for the API to drop.
    """
    loop_start = len(messages)
    if messages and messages[-1]["role"] == "tool":
        loop_start = max((i for i, m in enumerate(messages) if is_request(m)), default=0)
    return [_unbind_message(message, keep=i >= loop_start) for i, message in enumerate(messages)]


def _unbind_message(message: Message, *, keep: bool) -> Message:
    data = message.get("provider_data")
    if is_checkpoint(message):  # It would stand in for the history as it was.
        return without(message, "provider_data")
    if not data or not data.get("bound"):
        return message
    if keep:
        return {**message, "provider_data": {**data, "stale": True}}
    return without(message, "provider_data")


def strip_reasoning(messages: Sequence[Message]) -> list[Message]:
    """Strip all opaque reasoning, for when a server has refused what it once issued."""
    return [without(message, "provider_data") for message in messages]
