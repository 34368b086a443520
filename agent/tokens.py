"""Counting tokens: a rough estimate from characters, and exact counts with tiktoken."""

import asyncio
import json
import logging
import math
import os
import re
import string
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from agent.messages import Json, Message, calls_of, text_of

log = logging.getLogger(__name__)

CountText = Callable[[str], int]

IMAGE_TOKENS = 1_600
_FRAMING_TOKENS = 4  # The role and separators around a message or a tool call.

_PLAIN = (string.ascii_letters + " ").encode()
_PLAIN_COST = 0.25  # Costs are in tokens for each character.
_SYMBOL_COST = 0.6  # Digits, punctuation and line breaks, which make code and logs dense.
_SCRIPT_COSTS = [
    (re.compile("[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef]+"), 0.72),  # CJK
    (re.compile("[\u0370-\u06ff\u0900-\u0e7f]+"), 0.4),  # Greek to Arabic, Indic, Thai
    (re.compile("[\U00010000-\U0010ffff]+"), 2.0),  # Emoji and rare scripts
]

_ENCODING = "o200k_base"
_CACHE_FILE = "fb374d419588a4632f3f557e76b4b70aebbca790"  # tiktoken's name for the vocabulary.
_CACHE_BYTES = 3_613_922
# tiktoken panics on very long runs of spaces and crawls on runs of letters.
_MAX_SLICE_CHARS = 2_000
_LOAD_TIMEOUT = 15


def estimate_tokens_rough(text: str) -> int:
    """Estimate a text's tokens from its characters, with no vocabulary.

    Each character costs a fixed amount by its kind: ASCII letter or space, other ASCII, or one of
    the listed scripts. Any other costs one token.
    """
    ascii_part = text.encode("ascii", "ignore")
    symbols = len(ascii_part.translate(None, _PLAIN))
    tokens = (len(ascii_part) - symbols) * _PLAIN_COST + symbols * _SYMBOL_COST
    others = len(text) - len(ascii_part)
    for script, cost in _SCRIPT_COSTS:
        if others:
            found = sum(map(len, script.findall(text)))
            tokens += found * cost
            others -= found
    return math.ceil(tokens + others)


def count_message(message: Message, count: CountText = estimate_tokens_rough) -> int:
    """A message's size in tokens: its texts, tool calls, images and framing.

    Opaque reasoning is left out, as only its issuer knows what it costs.
    """
    content = message.get("content")
    images = sum("text" not in part for part in content) if isinstance(content, list) else 0
    images += len(message.get("images", []))
    calls = sum(
        _FRAMING_TOKENS + count(call["function"]["name"]) + count(call["function"]["arguments"])
        for call in calls_of(message)
    )
    beside = [message.get("header"), message.get("attached"), message.get("recalled")]
    text = count(text_of(message)) + sum(map(count, filter(None, beside)))
    return _FRAMING_TOKENS + text + calls + images * IMAGE_TOKENS


def estimate_messages_tokens_rough(messages: Iterable[Message]) -> int:
    return sum(map(count_message, messages))


def estimate_tools_tokens_rough(schemas: Sequence[Json]) -> int:
    return estimate_tokens_rough(json.dumps(schemas, ensure_ascii=False)) if schemas else 0


class Tokenizer:
    """Counts with tiktoken once its vocabulary has loaded, and by the rough estimate until then."""

    def __init__(self) -> None:
        self.count: CountText = estimate_tokens_rough  # The best so far, with no loading.
        self._loader: threading.Thread | None = None

    async def counter(self) -> CountText:
        """Return the best counting function that can be had without waiting for a download.

        The first call starts loading the vocabulary. If that is on disk, this waits for it. The
        function that is returned blocks, so call it in a thread.
        """
        if self._loader is None:
            # tiktoken downloads without a timeout; a daemon thread cannot hold up the exit.
            self._loader = threading.Thread(target=self._load, name="tiktoken", daemon=True)
            self._loader.start()
        if self._loader.is_alive() and _vocabulary_is_cached():
            await asyncio.to_thread(self._loader.join, _LOAD_TIMEOUT)
        return self.count

    def _load(self) -> None:
        import tiktoken

        try:
            encode = tiktoken.get_encoding(_ENCODING).encode_ordinary
        except (OSError, ValueError) as error:
            log.info("No tiktoken vocabulary (%s); estimating instead.", type(error).__name__)
            return

        def count(text: str) -> int:
            starts = range(0, len(text), _MAX_SLICE_CHARS)
            return sum(len(encode(text[start : start + _MAX_SLICE_CHARS])) for start in starts)

        self.count = count


def _vocabulary_is_cached() -> bool:
    """Whether the whole vocabulary is in the folder where tiktoken will look for it."""
    default = os.environ.get("DATA_GYM_CACHE_DIR", Path(tempfile.gettempdir(), "data-gym-cache"))
    file = Path(os.environ.get("TIKTOKEN_CACHE_DIR", default), _CACHE_FILE)
    return file.is_file() and file.stat().st_size == _CACHE_BYTES


TOKENIZER = Tokenizer()
