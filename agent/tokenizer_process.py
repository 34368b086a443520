"""tiktoken in a process of its own. Both ends of the pipe are here.

Loading the vocabulary holds the GIL for a quarter of a second in one call, so in a thread it would
stop every chat. The child says `_READY` once. After that it answers each text, which is sent after
its length, with a count. It ends when its input does.
"""

import os
import struct
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

_ENCODING = "o200k_base"
_NUMBER = struct.Struct("!I")
_READY = b"!"
# tiktoken panics on very long runs of spaces and crawls on runs of letters.
_MAX_SLICE_CHARS = 2_000


class TokenizerProcess:
    """The parent's end. Everything here blocks, and raises `OSError` if the child has ended."""

    def __init__(self) -> None:
        """Start the child, and wait until it has loaded the vocabulary."""
        child = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the parent.
        )
        assert child.stdin and child.stdout
        self._input = child.stdin
        self._output = child.stdout
        self._pipe = threading.Lock()
        self._next_in_line = threading.Lock()
        weakref.finalize(self, _end, child)
        self._read(len(_READY))

    def count(self, text: str) -> int:
        starts = range(0, len(text), _MAX_SLICE_CHARS)
        return sum(self._count_slice(text[start : start + _MAX_SLICE_CHARS]) for start in starts)

    def _count_slice(self, text: str) -> int:
        data = text.encode(errors="replace")
        with self._next_in_line:  # So that the slices of a long text take turns with other texts.
            self._pipe.acquire()
        try:
            self._input.write(_NUMBER.pack(len(data)) + data)
            self._input.flush()
            tokens: int = _NUMBER.unpack(self._read(_NUMBER.size))[0]
            return tokens
        finally:
            self._pipe.release()

    def _read(self, size: int) -> bytes:
        data = self._output.read(size)
        if len(data) < size:
            raise BrokenPipeError("The tokenizer's process has ended.")
        return data


def _end(child: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), child:
        child.kill()


def _serve() -> None:
    """The child's end. It loads in a thread, as a download may hang for longer than we live."""
    encode: Callable[[str], list[int]]

    def load() -> None:
        nonlocal encode
        import tiktoken

        encode = tiktoken.get_encoding(_ENCODING).encode_ordinary
        os.write(sys.stdout.fileno(), _READY)

    threading.excepthook = lambda failure: os._exit(1)
    threading.Thread(target=load, daemon=True).start()
    while header := sys.stdin.buffer.read(_NUMBER.size):
        text = sys.stdin.buffer.read(_NUMBER.unpack(header)[0]).decode()
        os.write(sys.stdout.fileno(), _NUMBER.pack(len(encode(text))))


if __name__ == "__main__":
    _serve()
