"""A conversation as a file: Markdown to read, or JSON Lines that `threadkeep replay` takes."""

import asyncio
import json
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass
from datetime import datetime, tzinfo

from agent.errors import ThreadkeepError
from agent.messages import Message, full_text, text_of
from agent.redaction import hide_known
from gateway.store.exports import Chunk, TimedMessages

_GZIP = 16 + zlib.MAX_WBITS
_GZIP_OVERHEAD = 1_000  # More than packing adds to a chunk that does not shrink.


@dataclass(frozen=True)
class Format:
    """A way of writing messages, with their times in one zone."""

    suffix: str
    format_message: Callable[[datetime, Message], str]
    zone: tzinfo

    @classmethod
    def named(cls, name: str, zone: tzinfo) -> "Format":
        if name.lower() in ("", "md", "markdown"):
            return cls("md", _format_markdown, zone)
        if name.lower() in ("json", "jsonl"):
            return cls("jsonl", _format_json_line, zone)
        raise ThreadkeepError("The formats are markdown and json.")

    def encode(self, messages: TimedMessages) -> bytes:
        text = "".join(
            self.format_message(datetime.fromtimestamp(at, self.zone), message)
            for at, message in messages
        )
        return hide_known(text).encode(errors="replace")


@dataclass(frozen=True)
class File:
    """One file of an export. It holds whole messages, and can be read without the others."""

    name: str
    data: bytes
    last_id: int  # Of its messages.
    is_last: bool


async def to_files(
    chunks: AsyncIterator[Chunk], suffix: str, max_bytes: int, number: int = 1
) -> AsyncGenerator[File, None]:
    """Gather an export into one plain file, or one packed file, or packed parts from `number` on.

    Only a single chunk can make a file larger than `max_bytes`.
    """
    part = _Part(max_bytes)
    async for chunk in chunks:
        if not part.has_room_for(chunk):
            yield File(f"conversation-{number}.{suffix}.gz", part.pack(), part.last_id, False)
            part = _Part(max_bytes)
            number += 1
        await asyncio.to_thread(part.add, chunk)
    if number > 1:
        yield File(f"conversation-{number}-last.{suffix}.gz", part.pack(), part.last_id, True)
    elif part.plain is None:
        yield File(f"conversation.{suffix}.gz", part.pack(), part.last_id, True)
    elif part.plain:
        yield File(f"conversation.{suffix}", bytes(part.plain), part.last_id, True)


class _Part:
    """A file that is being filled. It is kept packed, and also plain for as long as that fits."""

    def __init__(self, max_bytes: int) -> None:
        self.plain: bytearray | None = bytearray()
        self.last_id = 0
        self._max_bytes = max_bytes
        self._packed = bytearray()
        self._packer = zlib.compressobj(wbits=_GZIP)

    def has_room_for(self, chunk: Chunk) -> bool:
        at_worst = len(self._packed) + len(chunk.data) + _GZIP_OVERHEAD
        return not self._packed or at_worst <= self._max_bytes

    def add(self, chunk: Chunk) -> None:
        self.last_id = chunk.last_id
        self._packed += self._packer.compress(chunk.data) + self._packer.flush(zlib.Z_SYNC_FLUSH)
        if self.plain is not None and len(self.plain) + len(chunk.data) <= self._max_bytes:
            self.plain += chunk.data
        else:
            self.plain = None

    def pack(self) -> bytes:
        return b"".join([self._packed, self._packer.flush()])


def _format_markdown(time: datetime, message: Message) -> str:
    speaker = message.get("speaker") or message["role"]
    return f"**{speaker}**, {time:%Y-%m-%d %H:%M %Z}\n\n{full_text(message)}\n\n"


def _format_json_line(time: datetime, message: Message) -> str:
    text = "\n".join(filter(None, [text_of(message), message.get("attached")]))
    calls = {key: value for key, value in message.items() if key in ("tool_calls", "tool_call_id")}
    named = {"name": message["speaker"]} if message.get("speaker") else {}
    line = {
        "role": message["role"],
        **named,
        "content": text,
        **calls,
        "timestamp": time.isoformat(),
    }
    return json.dumps(line, ensure_ascii=False) + "\n"
