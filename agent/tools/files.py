"""Reading, writing and listing files in a conversation's own workspace."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import Field

from agent.atomic_write import write_atomically
from agent.bounded.runner import run_bounded
from agent.disk import require_room
from agent.messages import replace_surrogates
from agent.tools.file_reading import read_bytes, read_text_chunks
from agent.tools.file_search import SEARCH_SECONDS, search
from agent.tools.registry import (
    Tool,
    ToolError,
    ToolResult,
    page,
    read_only,
    tool,
    with_page_footer,
)

Offset = Annotated[int, Field(ge=0, description="Characters to skip")]

ReadFile = Callable[[], Awaitable[bytes]]

T = TypeVar("T")

_MAX_SENT_BYTES = 50_000_000
_MAX_PATH_CHARS = 1_000
_MAX_LISTED = 5_000


def file_tools(workspace: Path, page_size: int) -> list[Tool]:
    """Build the tools that read, write, edit, list and search the workspace's files."""

    async def on_disk(path: str, action: Callable[[Path], T]) -> T:
        return await _on_disk(workspace, path, action)

    @read_only
    @tool
    async def read_file(path: str, offset: Offset = 0) -> ToolResult:
        """Read a text file in your workspace."""
        text = await on_disk(path, lambda file: _read_page(file, offset, page_size))
        return ToolResult(text, f"read_file {path}: ok")

    @tool
    async def write_file(path: str, content: str) -> ToolResult:
        """Create or overwrite a text file in your workspace."""
        done = await on_disk(path, lambda file: _write(file, _encode(content)))
        return ToolResult(f"{done} to {path}.", f"write_file {path}: ok")

    @read_only
    @tool
    async def list_files(path: str = ".", offset: Offset = 0) -> ToolResult:
        """List a folder in your workspace."""
        listing = page(await on_disk(path, _list), offset, page_size)
        return ToolResult(listing, f"list_files {path}: ok")

    @tool
    async def edit_file(path: str, old: str, new: str) -> ToolResult:
        """Replace text that occurs exactly once in a file."""
        change = _encode(old), _encode(new)
        done = await on_disk(path, lambda file: _write(file, _replace_once(file, *change)))
        return ToolResult(f"{done} to {path}.", f"edit_file {path}: ok")

    @read_only
    @tool
    async def search_files(pattern: str, path: str = ".") -> ToolResult:
        """Find the lines in your workspace's files that match a regular expression."""
        root, place = await on_disk(path, lambda at: (workspace.resolve(), at.resolve(strict=True)))
        found = await run_bounded(
            partial(search, root, place, pattern),
            owner=workspace,
            seconds=SEARCH_SECONDS + 5,  # It stops by itself first, with what it has found.
            cure="Narrow the pattern or the path.",
        )
        return ToolResult(found, f"search_files {pattern} in {path}: ok")

    return [read_file, write_file, edit_file, list_files, search_files]


def send_file_tool(workspace: Path, send: Callable[[str, ReadFile], Awaitable[None]]) -> Tool:
    """Build the tool that hands a workspace file's name to `send`, with a way to read it."""

    @tool
    async def send_file(path: str) -> ToolResult:
        """Send a file from your workspace to the chat."""
        read = partial(_on_disk, workspace, path, lambda file: read_bytes(file, _MAX_SENT_BYTES))
        await send(Path(path).name, read)
        return ToolResult("Sent.", f"send_file {path}: ok")

    return send_file


async def _on_disk(workspace: Path, path: str, action: Callable[[Path], T]) -> T:
    """Run an action on a workspace path, off the event loop, with its errors as `ToolError`s."""
    if len(path) > _MAX_PATH_CHARS:
        raise ToolError(f"The path has over {_MAX_PATH_CHARS:,} characters. Use a shorter one.")
    try:
        return await asyncio.to_thread(lambda: action(_resolve_inside(workspace, path)))
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from error
    except (ValueError, RuntimeError) as error:
        raise ToolError(f"{path!r} is not a usable path.") from error


def _resolve_inside(workspace: Path, path: str) -> Path:
    """The path with its links resolved. One that leads out of the workspace is refused."""
    workspace.mkdir(parents=True, exist_ok=True)
    resolved = (workspace / path).resolve()
    if not resolved.is_relative_to(workspace.resolve()):
        raise ToolError(f"{path} is outside the workspace. Use a relative path, such as notes.md.")
    return resolved


def _read_page(file: Path, offset: int, size: int) -> str:
    """One page of a text file. The rest is only counted."""
    part = ""
    length = 0
    for chunk in read_text_chunks(file):
        start = max(offset - length, 0)
        part += chunk[start : start + size - len(part)]
        length += len(chunk)
    return with_page_footer(part, offset, length)


def _encode(text: str) -> bytes:
    return replace_surrogates(text).encode()


def _write(file: Path, data: bytes) -> str:
    if file.exists() and not file.is_file():
        raise ToolError(f"{file.name} is not a file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    require_room(file.parent, len(data))
    write_atomically(file, data)
    return f"Wrote {len(data)} bytes"


def _list(folder: Path) -> str:
    """A folder's entries by name, up to a limit on their count."""
    with os.scandir(folder) as scan:
        entries = sorted(islice(scan, _MAX_LISTED), key=lambda entry: entry.name)
        has_more = next(scan, None) is not None
    lines = [
        f"{entry.name}/"
        if entry.is_dir(follow_symlinks=False)
        else f"{entry.name} ({entry.stat(follow_symlinks=False).st_size} bytes)"
        for entry in entries
    ]
    if has_more:
        lines.insert(0, f"[Only {_MAX_LISTED:,} of the entries. search_files reads them all.]")
    return "\n".join(lines) or "(no files)"


def _replace_once(file: Path, old: bytes, new: bytes) -> bytes:
    """The file's content with the one occurrence of `old` replaced, in the file's own line ends."""
    try:
        for _ in read_text_chunks(file, errors="strict"):
            pass
    except UnicodeDecodeError:
        raise ToolError(f"{file.name} is not UTF-8 text.") from None
    data = read_bytes(file)
    if old not in data and b"\r\n" in data:
        old = old.replace(b"\n", b"\r\n")
        new = new.replace(b"\n", b"\r\n")
    found = data.count(old) if old else 0
    if found != 1:
        raise ToolError(f"`old` occurs {found} times. Copy it exactly, with enough around it.")
    return data.replace(old, new)
