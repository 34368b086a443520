"""A response's body as JSON events, whether or not it keeps to the form of server-sent events."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import httpx
from httpx_sse import EventSource

from agent.messages import Json

DONE: Json = {"type": "done"}  # Stands for `data: [DONE]`.

_EVENT_STREAM = {"content-type": "text/event-stream"}


async def read_events(response: httpx.Response) -> AsyncGenerator[Json, None]:
    """Yield each event's JSON object. One that is cut off raises `json.JSONDecodeError`.

    The content type is not trusted. Events need no blank line after them, a line of bare JSON is
    an event too, and so is a whole body of JSON from a server that does not stream.
    """
    async with aclosing(_as_event_stream(response.aiter_bytes())) as body:
        mended = httpx.Response(httpx.codes.OK, headers=_EVENT_STREAM, content=body)
        async for frame in EventSource(mended).aiter_sse():
            if frame.event == "error" and not frame.data.lstrip().startswith("{"):
                yield {"type": "error", "message": frame.data}
                continue
            for event in _parse_data(frame.data):
                yield {"type": frame.event} | event if frame.event != "message" else event


async def _as_event_stream(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """The bytes with the last event closed. A body of bare JSON becomes the data of one event."""
    first = b""
    async for chunk in chunks:
        if first := chunk.removeprefix(b"\xef\xbb\xbf").lstrip():
            break
    if first.startswith((b"{", b"[")):
        whole = first + b"".join([chunk async for chunk in chunks])
        yield b"".join(b"data:" + line + b"\n" for line in whole.splitlines())
    else:
        yield first
        async for chunk in chunks:
            yield chunk
    yield b"\n\n"


def _parse_data(data: str) -> list[Json]:
    """The objects in one event's data. Other data, such as `ping`, is a keep-alive."""
    decoder = json.JSONDecoder(strict=False)
    events: list[Json] = []
    position = 0
    while position < len(data):
        if data[position].isspace():
            position += 1
        elif data.startswith("[DONE]", position):
            return [*events, DONE]
        elif data[position] in "{[":
            value, position = decoder.raw_decode(data, position)
            values = value if isinstance(value, list) else [value]
            events += [each for each in values if isinstance(each, dict)]
        else:
            break
    return events
