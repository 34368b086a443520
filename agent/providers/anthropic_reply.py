"""An Anthropic Messages reply as it builds up from events."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agent.messages import Json, ProviderData, arguments_of, tool_call
from agent.providers.endpoint import Endpoint
from agent.providers.inline_calls import new_call_id
from agent.providers.partial_object import PartialObject
from agent.providers.reply_limits import SizeLimit
from agent.providers.usage import as_count, read_dollars
from agent.providers.wire import Reply, Stop, Usage, mend_arguments

THINKING_TYPES = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


@dataclass
class ReplyBuilder:
    """A reply as it builds up from events. Blocks and their arguments are kept by index."""

    blocks: dict[int, PartialObject] = field(default_factory=dict)
    arguments: dict[int, list[str]] = field(default_factory=dict)
    usage: Json = field(default_factory=dict)
    stop_reason: str | None = None
    explanation: str = ""
    size: SizeLimit = field(default_factory=SizeLimit)

    def add(self, event: Json) -> str:
        """Take in an event, and return any text that it adds."""
        match event:
            case {"type": "message_start", "message": message}:
                self._add_ending(message, message)
            case {"type": "content_block_start", "index": index, "content_block": block}:
                self.blocks[index] = PartialObject(block)
                return str(block.get("text") or "")
            case {"type": "content_block_delta", "index": index, "delta": {"partial_json": piece}}:
                self.size.add(len(piece or ""))
                self.arguments.setdefault(index, []).append(piece or "")
            case {"type": "content_block_delta", "delta": delta}:
                return self._add_delta(event.get("index", 0), delta)
            case {"type": "message_delta", "delta": delta}:
                self._add_ending(event, delta)
            case {"type": "message_stop"}:
                self.stop_reason = self.stop_reason or "end_turn"
            case {"type": "message", "content": list(blocks)}:  # The server does not stream.
                self.blocks = dict(enumerate(map(PartialObject, blocks)))
                self._add_ending(event, event)
        return ""

    def _add_delta(self, index: int, delta: Json) -> str:
        for key in delta.keys() & {"text", "thinking", "signature"}:
            if index not in self.blocks:
                kind = "text" if key == "text" else "thinking"
                self.blocks[index] = PartialObject({"type": kind})
            self.size.add(len(delta[key] or ""))
            self.blocks[index].append(key, delta[key] or "")
        return str(delta.get("text") or "")

    def _add_ending(self, with_usage: Json, with_reason: Json) -> None:
        """Counts are cumulative, so a later one replaces an earlier."""
        self.usage |= {k: v for k, v in (with_usage.get("usage") or {}).items() if v is not None}
        self.stop_reason = with_reason.get("stop_reason") or self.stop_reason
        details = with_reason.get("stop_details") or {}
        self.explanation = details.get("explanation") or details.get("category") or self.explanation

    def reply(self, endpoint: Endpoint) -> Reply:
        """The finished reply. Its prompt tokens include those that the cache read and wrote."""
        blocks = {index: block.finish() for index, block in self.blocks.items()}
        calls = []
        for index, block in blocks.items():
            if block["type"] == "tool_use":
                block["id"] = block.get("id") or new_call_id()
                streamed = "".join(self.arguments.get(index, []))
                arguments = mend_arguments(streamed or block.get("input"))
                calls.append(tool_call(block["id"], block["name"], arguments))
                block["input"] = arguments_of(calls[-1]) or {}
        read = as_count(self.usage.get("cache_read_input_tokens"))
        written = as_count(self.usage.get("cache_creation_input_tokens"))
        prompt = as_count(self.usage.get("input_tokens")) + read + written
        output = as_count(self.usage.get("output_tokens"))
        return Reply(
            text="".join(block.get("text") or "" for block in blocks.values()),
            calls=calls,
            stop=_STOPS.get(self.stop_reason or "", "end"),
            usage=Usage(prompt, output, read, written, read_dollars(self.usage)),
            provider_data=self._provider_data(blocks.values(), endpoint),
            explanation=self.explanation,
        )

    @staticmethod
    def _provider_data(blocks: Iterable[Json], endpoint: Endpoint) -> ProviderData | None:
        """The blocks to send back with this reply, or None if it has no thinking.

        They are exactly as they came, less any that the API would refuse to take back.
        """
        items = [
            block
            for block in blocks
            if (block["type"] != "thinking" or block.get("signature"))
            and (block["type"] != "text" or (block.get("text") or "").strip())
        ]
        if not any(block["type"] in THINKING_TYPES for block in items):
            return None
        return {"issuer": endpoint.issuer, "items": items, "bound": True}
