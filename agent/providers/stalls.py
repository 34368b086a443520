"""How long a reply's stream may be silent, which depends on whether text is coming."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

from agent.messages import Json
from agent.providers.endpoint import Endpoint
from agent.providers.errors import ErrorKind, ProviderError


class StallTimer:
    """Ends a stream that has gone silent. Any byte is a sign of life.

    A model may think without such a sign: before its first word, and on the Responses API between
    two items.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._seconds = endpoint.max_thinking_silence

    def note(self, event: Json) -> None:
        if event.get("type") == "response.output_item.done":
            self._seconds = self._endpoint.max_thinking_silence
        elif _has_text(event):
            self._seconds = self._endpoint.max_silence

    async def watch(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        while True:
            try:
                async with asyncio.timeout(self._seconds) as silence:
                    chunk = await anext(chunks, None)
            except TimeoutError:
                if silence.expired():
                    raise stall_error(self._endpoint, self._seconds) from None
                raise
            if chunk is None:
                return
            yield chunk


def stall_error(endpoint: Endpoint, seconds: float) -> ProviderError:
    return ProviderError(
        ErrorKind.TRANSIENT,
        f"Nothing came from {endpoint.server.label} for {seconds:g} s. "
        "If the model is only slow, raise its `stall_seconds`.",
    )


def _has_text(event: Json) -> bool:
    """Whether an event, of any protocol, holds a piece of the answer itself."""
    match event:
        case (
            {"choices": [{"delta": {"content": str(text)}}, *_]}
            | {"delta": {"text": str(text)}}
            | {"type": "response.output_text.delta", "delta": str(text)}
        ):
            return bool(text.strip())
    return False
