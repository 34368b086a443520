"""The lossless engine's tools, which lead from a summary node down to the originals."""

import asyncio
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from agent.compaction.fit import excerpt
from agent.memory.passages import quote
from agent.messages import Message, full_text
from agent.session.transcript import Node, SearchQuery, Transcript
from agent.tokens import TOKENIZER, estimate_tokens_rough
from agent.tools.registry import Tool, ToolError, ToolResult, read_only, tool
from agent.tools.session_search import MAX_RESULT_TOKENS, PARTIAL

_MAX_LOCATED_MATCHES = 2
_MAX_SOURCES = 500
_FOOTER_TOKENS = 30
_MIN_PAGE_TOKENS = 100


def label(node: Node) -> str:
    """The line that names a node, its depth and the messages that it covers."""
    state = f"depth {node.depth}" if node.text else "not summarised yet"
    return f"[node {node.id}: {state}, messages #{node.first} to #{node.last}]"


def lcm_tools(transcript: Transcript, window: int) -> list[Tool]:
    """Build the tools that search the originals, describe a node and expand one."""

    async def node_of(node_id: int) -> Node:
        if found := await transcript.nodes([node_id]):
            return found[0]
        known = ", ".join(str(node.id) for node in await _top_nodes(transcript)) or "none yet"
        raise ToolError(f"There is no node {node_id}. The top nodes are: {known}.")

    @read_only
    @tool
    async def lcm_grep(
        query: Annotated[str, Field(description="Words or a question")],
    ) -> ToolResult:
        """Search the originals, and name the nodes that hold the best matches."""
        found = await transcript.search(SearchQuery(query))
        count = await TOKENIZER.counter()
        best = dict.fromkeys(
            passage.message_id for passage in found.passages[:_MAX_LOCATED_MATCHES]
        )
        leaves = {each: await _find_leaf(transcript, each) for each in best}
        places = "".join(f"\n[#{each} is in node {n.id}]" for each, n in leaves.items() if n)
        tokens = min(MAX_RESULT_TOKENS, window // 8) - await asyncio.to_thread(count, places)
        text = await asyncio.to_thread(quote, found.passages, tokens, count)
        text = (text + places) or "Nothing found. Try other words."
        if found.partial:
            text += PARTIAL
        return ToolResult(text, f"lcm_grep {query}: ok")

    @read_only
    @tool
    async def lcm_describe(node_id: int) -> ToolResult:
        """Show a node's summary and what it links to."""
        node = await node_of(node_id)
        links = [label(child) for child in await transcript.nodes(node.children)]
        sources = "\n".join(links) or f"the originals #{node.first} to #{node.last}"
        text = f"{label(node)}\n{node.text}\n\nSources:\n{sources}"
        return ToolResult(text, f"lcm_describe {node_id}: ok")

    @read_only
    @tool
    async def lcm_expand(
        node_id: int,
        start: Annotated[int, Field(ge=0, lt=2**31, description="The source to go on from")] = 0,
        max_tokens: Annotated[int, Field(ge=_MIN_PAGE_TOKENS)] = 4_000,
    ) -> ToolResult:
        """Read a node's sources: the nodes below it, or the original messages."""
        node = await node_of(node_id)
        if node.children:
            below = enumerate(await transcript.nodes(node.children))
            sources = [(n, f"{label(child)}\n{child.text}") for n, child in below if n >= start]
        else:
            said = await transcript.between(max(start, node.first), node.last, _MAX_SOURCES + 1)
            sources = [(message["id"], _format_original(message)) for message in said]
        text = _fill_page(sources, min(max_tokens, window // 8), of_messages=not node.children)
        return ToolResult(text or "Nothing more.", f"lcm_expand {node_id}: ok")

    return [lcm_grep, lcm_describe, lcm_expand]


async def _top_nodes(transcript: Transcript) -> list[Node]:
    """The nodes whose summaries are in the model's view now."""
    summaries = [message["summary"] for message in transcript.messages if "summary" in message]
    return await transcript.nodes([each for data in summaries for each in data.get("nodes", [])])


async def _find_leaf(transcript: Transcript, message_id: int) -> Node | None:
    """Descend from the top nodes to the leaf that covers the message, if one does."""
    level = await _top_nodes(transcript)
    while node := next((n for n in reversed(level) if n.first <= message_id <= n.last), None):
        if not node.children:
            break
        level = await transcript.nodes(node.children)
    return node


def _format_original(message: Message) -> str:
    text = full_text(message).replace("\n", "\n ")
    return f"#{message['id']} {message.get('header') or message['role']}: {text}"


def _fill_page(sources: Iterable[tuple[int, str]], tokens: int, of_messages: bool) -> str:
    """As many numbered sources as fit in `tokens`, and then where to go on from.

    A first source that is too large alone is cut to an excerpt, so that paging always advances.
    """
    lines: list[str] = []
    tokens -= _FOOTER_TOKENS
    for place, text in sources:
        size = estimate_tokens_rough(text) + 1
        if lines and (size > tokens or len(lines) == _MAX_SOURCES):
            return "\n".join([*lines, f"[There is more: go on with start={place}]"])
        if size > tokens:
            keep = len(text) * (tokens - _FOOTER_TOKENS) // size * 3 // 4
            text = excerpt(text, keep, place if of_messages else None)
        lines.append(text)
        tokens -= size
    return "\n".join(lines)
