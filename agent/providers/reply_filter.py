"""Keeping thinking and tool calls that a model has written as text away from its reader."""

import re
from collections.abc import Sequence
from dataclasses import replace

from agent.events import TextDelta, TextWithdrawn
from agent.messages import Json
from agent.providers import inline_calls
from agent.providers.inline_thinking import CLOSE, OPEN, TAGS, opening_tag, strip_thinking
from agent.providers.wire import Reply

_SUSPECT_ANYWHERE = (OPEN, CLOSE, *inline_calls.MARKERS)
_SUSPECT_AT_START = ("{", "[{", "```json", "```tool")
_SUSPECT = re.compile("|".join(map(re.escape, _SUSPECT_ANYWHERE)))
_SUSPECT_PREFIXES = {tag[:end] for tag in _SUSPECT_ANYWHERE for end in range(1, len(tag))}
_LONGEST_TAG = max(map(len, [*_SUSPECT_ANYWHERE, *TAGS.values()]))
_SLICE_CHARS = 4_000  # What is pending is copied at each tag, so it is kept short.


def clean_reply(reply: Reply, tools: Sequence[Json]) -> Reply:
    """The reply without its thinking, and with calls that are all of its text made real."""
    text = strip_thinking(reply.text)
    if tools and (calls := inline_calls.read_calls(text, tools)):
        # The server's own record of the reply would be sent back without the calls.
        data = None if "items" in (reply.provider_data or {}) else reply.provider_data
        return replace(reply, text="", calls=reply.calls or calls, provider_data=data)
    return replace(reply, text=text)


class StreamFilter:
    """Passes on as much of a streamed text as is sure to be part of the answer.

    Thinking at the start is dropped as it comes. From anything else that may be thinking or a
    call, the text is held back until the reply is whole and `clean_reply` has decided.
    `starts_thinking` is for a model whose replies are known to lack the opening tag.
    """

    def __init__(self, starts_thinking: bool) -> None:
        self._closing_tag = CLOSE if starts_thinking else ""
        self._pending = ""
        self._shown: list[str] = []
        self._holding = False

    def add(self, text: str) -> list[TextDelta]:
        """Take in the next piece, and return what may be shown now."""
        starts = range(0, len(text), _SLICE_CHARS)
        safe = "".join(self._add_slice(text[start : start + _SLICE_CHARS]) for start in starts)
        return [TextDelta(safe)] if safe else []

    def _add_slice(self, text: str) -> str:
        if self._holding:
            return ""
        self._pending += text
        if not (self._shown or self._reach_answer()):
            return ""
        suspect = _SUSPECT.search(self._pending)
        self._holding = suspect is not None
        end = suspect.start() if suspect else self._start_of_partial_tag()
        safe = self._pending[:end]
        self._pending = self._pending[end:]
        if safe:
            self._shown.append(safe)
        return safe

    def finish(self, answer: str) -> list[TextDelta | TextWithdrawn]:
        """The events that turn what has been shown into the whole answer."""
        shown = "".join(self._shown)
        answer = answer.lstrip()
        if not answer.startswith(shown):
            return [TextWithdrawn(), TextDelta(answer)]
        return [TextDelta(answer[len(shown) :])] if answer != shown else []

    def _reach_answer(self) -> bool:
        """Drop the thinking at the start, and return whether what is pending is plain text."""
        while True:
            if self._closing_tag:
                thinking, closed, rest = self._pending.partition(self._closing_tag)
                self._holding = bool(closed) and thinking.endswith("`")  # It may be a quotation.
                if self._holding or not closed:
                    self._pending = self._pending[-_LONGEST_TAG:]
                    return False
                self._pending = rest
                self._closing_tag = ""
            self._pending = self._pending.lstrip()
            if not (tag := opening_tag(self._pending)):
                break
            self._closing_tag = TAGS[tag]
        self._holding = self._pending.startswith(_SUSPECT_AT_START)
        undecided = any(start.startswith(self._pending) for start in (*TAGS, *_SUSPECT_AT_START))
        return not (self._holding or undecided)

    def _start_of_partial_tag(self) -> int:
        """Where the pending text ends in what may become a tag, or else its length."""
        pending = self._pending
        for start in range(max(len(pending) - _LONGEST_TAG, 0), len(pending)):
            if pending[start] in "<[" and pending[start:] in _SUSPECT_PREFIXES:
                return start
        return len(pending)
