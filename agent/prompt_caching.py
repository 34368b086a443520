"""Anthropic prompt caching, `system_and_3`: the system prompt and the last three messages."""

from collections.abc import Sequence

from agent.history.system_prompt import SECOND_BLOCK
from agent.messages import Json, Message

_ROLLING_BREAKPOINTS = 3


def cache_marker(cache_ttl: str) -> Json:
    return {"type": "ephemeral", "ttl": "1h"} if cache_ttl == "1h" else {"type": "ephemeral"}


def apply_anthropic_cache_control(
    messages: Sequence[Message], cache_ttl: str = "5m", native_anthropic: bool = False
) -> list[Message]:
    """Return a copy of `messages` with up to four cache breakpoints.

    They go on the system prompt and the last three other messages. A tool result can carry one only
    on Anthropic's own API, which `native_anthropic` declares.
    """
    marked = [message.copy() for message in messages]
    system = [message for message in marked[:1] if message["role"] == "system"]
    others = [message for message in marked if message["role"] != "system"]
    for message in system + others[-_ROLLING_BREAKPOINTS:]:
        if native_anthropic or message["role"] != "tool":
            _mark(message, cache_marker(cache_ttl))
    return marked


def _mark(message: Message, marker: Json) -> None:
    """Put the marker on the message's last content part, or on the message if it can have none.

    The system prompt's second block is passed over, so that rebuilding it leaves the first cached.
    """
    content = message.get("content")
    if message["role"] == "tool" or not content:
        message["cache_control"] = marker
    elif isinstance(content, str):
        message["content"] = [{"type": "text", "text": content, "cache_control": marker}]
    else:
        last = max((i for i, part in enumerate(content) if not part.get(SECOND_BLOCK)), default=0)
        marked = {**content[last], "cache_control": marker}
        message["content"] = [*content[:last], marked, *content[last + 1 :]]
