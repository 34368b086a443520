"""A chat completions reply as it builds up from chunks, however a server bends their form."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from agent.messages import Json, ProviderData, ToolCall, tool_call
from agent.providers.endpoint import Endpoint
from agent.providers.inline_calls import new_call_id
from agent.providers.partial_object import PartialObject
from agent.providers.reply_limits import SizeLimit, check_call_count
from agent.providers.usage import read_usage
from agent.providers.wire import Reply, Stop, mend_arguments

_STOPS: dict[Stop, re.Pattern[str]] = {
    "length": re.compile("length|max_tokens|context_window"),
    "refusal": re.compile("filter|safety|prohibited|recitation|blocklist|sensitive|refusal"),
}
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_DETAIL_TEXTS = ("text", "summary")
_MAX_PARSES = 100  # Of one call's unfinished arguments. Each reads them from the start.


@dataclass
class _PartialToolCall:
    """A tool call whose pieces are still arriving."""

    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)  # Of its arguments. None is empty.
    length: int = 0
    parses_left: int = _MAX_PARSES
    extra_content: Json | None = None

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def is_followed_by(self, call_id: str, name: str, piece: str) -> bool:
        """Whether a piece with this call's index begins another call."""
        if not name or call_id == self.id:
            return False
        may_open = piece.lstrip()[:1] in ("", "{")
        return bool(call_id) or (may_open and self._is_whole())

    def add_arguments(self, piece: str) -> None:
        """Some servers send all of the arguments again, or `{}` before the real ones."""
        may_replace = piece.startswith("{") and self.length in (len(piece), len("{}"))
        if may_replace and self.arguments in (piece, "{}") and self._is_whole():
            self.pieces.clear()
            self.length = 0
        if piece:
            self.pieces.append(piece)
            self.length += len(piece)

    def _is_whole(self) -> bool:
        if not (self.parses_left and self.pieces and self.pieces[-1].endswith("}")):
            return False
        self.parses_left -= 1
        return _is_json(self.arguments)

    def finish(self) -> ToolCall:
        return tool_call(self.id, self.name or "unnamed", mend_arguments(self.arguments))


@dataclass
class ReplyBuilder:
    """A reply as it builds up from chunks."""

    texts: list[str] = field(default_factory=list)
    reasoning: PartialObject = field(default_factory=PartialObject)
    details: list[PartialObject] = field(default_factory=list)
    calls: list[_PartialToolCall] = field(default_factory=list)
    by_index: dict[Any, _PartialToolCall] = field(default_factory=dict)
    usage: Json = field(default_factory=dict)
    finish_reason: str = ""
    whole: Json = field(default_factory=dict)  # The message in one piece, if a chunk had it.
    size: SizeLimit = field(default_factory=SizeLimit)

    def add(self, chunk: Json) -> str:
        """Take in a chunk, and return any text that it adds."""
        choice = (chunk.get("choices") or [{}])[0] or {}
        for holder in (chunk.get("x_groq") or {}, choice, chunk):
            self.usage = holder.get("usage") or self.usage
        self.whole = choice.get("message") or self.whole
        self.finish_reason = str(choice.get("finish_reason") or self.finish_reason).lower()
        is_unstreamed = "message" in choice and "delta" not in choice
        if chunk.get("type") == "done" or is_unstreamed:
            self.finish_reason = self.finish_reason or "stop"
        return self._add_delta(choice.get("delta") or {"content": choice.get("text")})

    def _add_delta(self, delta: Json) -> str:
        for name in _REASONING_FIELDS:
            if isinstance(delta.get(name), str) and delta[name]:
                self.size.add(len(delta[name]))
                self.reasoning.append(name, delta[name])
        for detail in _as_list(delta.get("reasoning_details")):
            self._add_detail(detail)
        for piece in _as_list(delta.get("tool_calls")):
            self._add_call(piece)
        if delta.get("function_call") and not delta.get("tool_calls"):
            self._add_call({"function": delta["function_call"]})
        text = _text_in(delta.get("content")) or _text_in(delta.get("refusal"))
        self.size.add(len(text))
        self.texts.append(text)
        return text

    def _add_detail(self, detail: Json) -> None:
        """Add a piece of reasoning to the last block, or begin a new block with it.

        OpenRouter streams one reasoning block in pieces, with its signature in the last.
        """
        last = self.details[-1].fields if self.details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        self.size.add(sum(len(detail.get(key) or "") for key in _DETAIL_TEXTS))
        if not (last and same) or last.get("signature") or "data" in detail:
            self.details.append(PartialObject(detail))
            return
        for key, value in detail.items():
            if value and key in _DETAIL_TEXTS:
                self.details[-1].append(key, value)
            elif value:
                last[key] = value

    def _add_call(self, piece: Json) -> None:
        """Add a piece to its tool call, or begin a new call with it.

        Servers leave out indexes or ids, or give every call the same. So a call begins at a new
        index, at a new id with a name, or at a name once the last call's arguments are whole.
        """
        index = piece.get("index")
        call_id = str(piece.get("id") or "")
        function = piece.get("function") or {}
        name = str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = self.by_index.get(index)
        if call is None and not name and index is None and self.calls:
            call = self.calls[-1]
        if call is None or call.is_followed_by(call_id, name, arguments):
            check_call_count(len(self.calls) + 1)
            call = _PartialToolCall(call_id or new_call_id())
            self.by_index[index] = call
            self.calls.append(call)
        call.name = call.name or name
        self.size.add(len(arguments))
        call.add_arguments(arguments)
        call.extra_content = piece.get("extra_content") or call.extra_content

    def reply(self, endpoint: Endpoint) -> Reply:
        """The finished reply. A message in one piece counts only if no deltas came."""
        if not (self.calls or any(self.texts)):
            self._add_delta(self.whole)
        stops = (stop for stop, words in _STOPS.items() if words.search(self.finish_reason))
        return Reply(
            text="".join(self.texts),
            calls=[call.finish() for call in self._real_calls()],
            stop=next(stops, "end"),
            usage=read_usage(self.usage),
            provider_data=self._provider_data(endpoint),
        )

    def _real_calls(self) -> Iterator[_PartialToolCall]:
        """The calls, less any that is only a last piece which is empty or repeats the name."""
        previous = ""
        for call in self.calls:
            if call.pieces or call.name not in ("", previous):
                yield call
            previous = call.name

    def _provider_data(self, endpoint: Endpoint) -> ProviderData | None:
        """The reasoning and call signatures to send back with this reply, if it has any."""
        details = [detail.finish() for detail in self.details]
        fields: Json = {"reasoning_details": details} if details else self.reasoning.finish()
        extras = {c.id: {"extra_content": c.extra_content} for c in self.calls if c.extra_content}
        if not fields and not extras:
            return None
        return {
            "issuer": endpoint.issuer,
            "fields": fields,
            "call_fields": extras,
            "bound": endpoint.is_claude,
        }


def _text_in(content: Any) -> str:
    """The text in a string, or in typed blocks, of which those that hold thinking are left out."""
    match content:
        case None | bool():
            return ""
        case list():
            return "".join(map(_text_in, content))
        case {"type": "thinking" | "reasoning"} | {"thought": True}:
            return ""
        case dict():
            return _text_in(content.get("text") or content.get("refusal"))
    return str(content)


def _as_list(value: Any) -> list[Json]:
    """The objects in a list, or one that stands alone."""
    return [each for each in (value if isinstance(value, list) else [value]) if each]


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
