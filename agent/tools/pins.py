"""Pinning a rule that the user has stated."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import Field

from agent.messages import is_by_person, is_request, text_of
from agent.session.transcript import Transcript
from agent.tools.registry import Tool, ToolError, ToolResult, tool

Pin = Callable[[str], Awaitable[str]]  # Stores a rule, and returns what to tell the model.


def pin_tool(transcript: Transcript, pin: Pin) -> Tool:
    """Build the tool that pins a rule, which it does only for words that a person has written."""

    @tool
    async def pin_rule(
        rule: Annotated[str, Field(description="The user's exact words")],
    ) -> ToolResult:
        """Keep a lasting rule that the user states, such as "always…" or "never…", in force."""
        rule = " ".join(rule.split())
        said = [
            " ".join(text_of(m).split())
            for m in transcript.messages
            if is_request(m) and is_by_person(m)
        ]
        # Otherwise a file or a page could write itself into the system prompt.
        if not rule or not any(rule.rstrip(".。").casefold() in text.casefold() for text in said):
            raise ToolError("Only the user's own words can be pinned. Quote them exactly.")
        return ToolResult(await pin(rule), "pin_rule: ok")

    return pin_rule
