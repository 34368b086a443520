"""Shell commands in the conversation's workspace."""

from pathlib import Path

from agent.tools.registry import Approve, Tool, ToolError, ToolResult, tool
from agent.tools.sandbox import Sandbox, run

_MAX_COMMAND_BYTES = 100_000


def terminal_tool(
    workspace: Path, sandbox: Sandbox | None, approve: Approve, seconds: float
) -> Tool:
    """Build the tool that runs shell commands. Without a sandbox, each needs approval."""

    @tool
    async def terminal(command: str) -> ToolResult:
        """Run a shell command in your workspace. Each call starts afresh, with no input."""
        if "\0" in command or len(command.encode(errors="replace")) > _MAX_COMMAND_BYTES:
            raise ToolError("That is no command. Put a long script in a file.")
        if sandbox is None:
            await approve(f"Run this with no sandbox?\n{command}")
        result = await run(command, workspace, sandbox, seconds)
        text = f"{result.output.rstrip()}\n[{result.ending}]".lstrip("\n")
        return ToolResult(text, f"terminal ({result.ending}): {command}", result.ending != "exit 0")

    return terminal
