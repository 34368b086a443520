"""Searching and reading the conversation's original messages, archived ones included."""

import asyncio
from typing import Annotated

from pydantic import Field

from agent.memory.passages import quote
from agent.messages import full_text
from agent.session.transcript import Archive, SearchQuery
from agent.tokens import TOKENIZER
from agent.tools.registry import Tool, ToolError, ToolResult, page, read_only, tool

Words = Annotated[str, Field(description="Words or a question")]
MessageId = Annotated[int, Field(description="Read this message instead")]
Offset = Annotated[int, Field(ge=0, description="Characters of it to skip")]

PARTIAL = "\n[The search index is being rebuilt, so there may be more.]"
MAX_RESULT_TOKENS = 1_500


def session_search_tool(archive: Archive, page_size: int) -> Tool:
    """Build the tool that searches the archive, or reads one message of it in pages."""

    @read_only
    @tool
    async def session_search(
        query: Words = "",
        message_id: MessageId = 0,
        offset: Offset = 0,
    ) -> ToolResult:
        """Search everything ever said in this chat, including what was summarised or shortened."""
        if message_id:
            if not (message := await archive.read(message_id)):
                raise ToolError(f"This chat has no message {message_id}.")
            text = page(full_text(message), offset, page_size)
            return ToolResult(text, f"session_search read message {message_id}: ok")
        if not query.strip():
            raise ToolError("Give a query or a message_id.")
        found = await archive.search(SearchQuery(query))
        tokens = min(MAX_RESULT_TOKENS, page_size // 4)
        text = await asyncio.to_thread(quote, found.passages, tokens, await TOKENIZER.counter())
        ending = "ok" if text else "nothing found"
        text = (text or "Nothing found. Try other words.") + (PARTIAL if found.partial else "")
        return ToolResult(text, f"session_search {query}: {ending}")

    return session_search
