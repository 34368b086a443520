"""A response's body as JSON events, whether or not it keeps to the form of server-sent events."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing

import httpx
from httpx_sse import EventSource, ServerSentEvent

from agent.messages import Json
from agent.providers.reply_limits import MAX_EVENT_BYTES, SizeLimit

DONE: Json = {"type": "done"}  # Stands for `data: [DONE]`.

_EVENT_STREAM = {"content-type": "text/event-stream"}
_LINE_END = re.compile(rb"\r\n?|\n")
_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder(strict=False)
_EVENTS_BETWEEN_PAUSES = 8


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncGenerator[Json, None]:
    """Yield each event's JSON object. One that is cut off raises `json.JSONDecodeError`.

    The content type is not trusted. Events need no blank line after them, a line of bare JSON is
    an event too, and so is a whole body of JSON from a server that does not stream.

    Other tasks get to run every few events, however many have arrived at once.
    """
    frame_size = SizeLimit(MAX_EVENT_BYTES, "bytes in one piece")
    count = 0
    async with aclosing(_as_event_stream(chunks, frame_size)) as body:
        mended = httpx.Response(httpx.codes.OK, headers=_EVENT_STREAM, content=body)
        async for frame in EventSource(mended).aiter_sse():
            frame_size.reset()
            for event in _events_in(frame):
                yield event
                count += 1
                if count % _EVENTS_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)


async def _as_event_stream(
    chunks: AsyncIterator[bytes], frame_size: SizeLimit
) -> AsyncGenerator[bytes, None]:
    """The bytes with the last event closed. A body of bare JSON becomes the data of one event."""
    has_begun = is_bare = False
    async for chunk in chunks:
        frame_size.add(len(chunk))
        if has_begun:
            yield _as_data(chunk) if is_bare else chunk
        elif first := chunk.removeprefix(b"\xef\xbb\xbf").lstrip():
            has_begun = True
            is_bare = first.startswith((b"{", b"["))
            yield b"data:" + _as_data(first) if is_bare else first
    yield b"\n\n"


def _as_data(chunk: bytes) -> bytes:
    return _LINE_END.sub(b"\ndata:", chunk)


def _events_in(frame: ServerSentEvent) -> Iterator[Json]:
    if frame.event == "error" and not frame.data.lstrip().startswith("{"):
        yield {"type": "error", "message": frame.data}
        return
    for event in _parse_data(frame.data):
        yield {"type": frame.event} | event if frame.event != "message" else event


def _parse_data(data: str) -> Iterator[Json]:
    """The objects in one event's data. Other data, such as `ping`, is a keep-alive."""
    position = 0
    while found := _NOT_SPACE.search(data, position):
        if data.startswith("[DONE]", found.start()):
            yield DONE
            return
        if found[0] not in "{[":
            return
        value, position = _DECODER.raw_decode(data, found.start())
        values = value if isinstance(value, list) else [value]
        yield from (each for each in values if isinstance(each, dict))
