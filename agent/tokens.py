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
from agent.tokenizer_process import TokenizerProcess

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
_MAX_SAMPLE_CHARS = 20_000
_SAMPLE_RUN = 100  # A sample is made of runs of this many characters, evenly spread.

_CACHE_FILE = "fb374d419588a4632f3f557e76b4b70aebbca790"  # tiktoken's name for the vocabulary.
_CACHE_BYTES = 3_613_922
_LOAD_TIMEOUT = 15


def estimate_tokens_rough(text: str) -> int:
    """Estimate a text's tokens from its characters, with no vocabulary.

    Each character costs a fixed amount by its kind: ASCII letter or space, other ASCII, or one of
    the listed scripts. Any other costs one token.
    """
    ascii_part = text.encode("ascii", "ignore")
    symbols = len(ascii_part.translate(None, _PLAIN))
    tokens = (len(ascii_part) - symbols) * _PLAIN_COST + symbols * _SYMBOL_COST
    if others := len(text) - len(ascii_part):
        tokens += _cost_beyond_ascii(text, others)
    return math.ceil(tokens)


def _cost_beyond_ascii(text: str, others: int) -> float:
    """The tokens of a text's `others` characters that are not ASCII. A long text is sampled."""
    sample = text
    sampled = others
    if len(text) > _MAX_SAMPLE_CHARS:
        starts = range(0, len(text), len(text) * _SAMPLE_RUN // _MAX_SAMPLE_CHARS)
        sample = "".join(text[start : start + _SAMPLE_RUN] for start in starts)
        sampled = len(sample) - len(sample.encode("ascii", "ignore"))
    tokens = 0.0
    unlisted = sampled
    for script, cost in _SCRIPT_COSTS:
        if unlisted:
            found = sum(map(len, script.findall(sample)))
            tokens += found * cost
            unlisted -= found
    return (tokens + unlisted) * (others / sampled) if sampled else others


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
        loader = self._loader
        if loader is None:
            # tiktoken downloads without a timeout; a daemon thread cannot hold up the exit.
            loader = self._loader = threading.Thread(target=self._load, daemon=True)
            loader.start()
        if loader.is_alive() and _vocabulary_is_cached():
            await asyncio.to_thread(loader.join, _LOAD_TIMEOUT)
        return self.count

    def _load(self) -> None:
        try:
            process = TokenizerProcess()
        except OSError:
            log.info("No tiktoken vocabulary; estimating instead.")
            return

        def count(text: str) -> int:
            try:
                return process.count(text)
            except OSError:
                if self.count is count:
                    log.warning("The tokenizer's process has ended. Another will be started.")
                    self.count = estimate_tokens_rough
                    self._loader = None
                return estimate_tokens_rough(text)

        self.count = count


def _vocabulary_is_cached() -> bool:
    """Whether the whole vocabulary is in the folder where tiktoken will look for it."""
    default = os.environ.get("DATA_GYM_CACHE_DIR", Path(tempfile.gettempdir(), "data-gym-cache"))
    file = Path(os.environ.get("TIKTOKEN_CACHE_DIR", default), _CACHE_FILE)
    return file.is_file() and file.stat().st_size == _CACHE_BYTES


TOKENIZER = Tokenizer()
