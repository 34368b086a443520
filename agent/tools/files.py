"""Reading, writing and listing files in a conversation's own workspace."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar

import regex
from pydantic import Field

from agent.atomic_write import write_atomically
from agent.messages import replace_surrogates
from agent.tools.registry import Tool, ToolError, ToolResult, page, read_only, tool

Offset = Annotated[int, Field(ge=0, description="Characters to skip")]

T = TypeVar("T")

_MAX_READ_BYTES = 20_000_000
_MAX_SENT_BYTES = 50_000_000
_MAX_MATCHES = 200
_MAX_LINE_CHARS = 300
_SEARCH_TIMEOUT = 10
_NOT_SEARCHED = (".git", ".venv", "node_modules", "__pycache__")


def file_tools(workspace: Path, page_size: int) -> list[Tool]:
    """Build the tools that read, write, edit, list and search the workspace's files."""

    async def on_disk(path: str, action: Callable[[Path], str]) -> str:
        return await _on_disk(workspace, path, action)

    @read_only
    @tool
    async def read_file(path: str, offset: Offset = 0) -> ToolResult:
        """Read a text file in your workspace."""
        text = page(await on_disk(path, _read), offset, page_size)
        return ToolResult(text, f"read_file {path}: ok")

    @tool
    async def write_file(path: str, content: str) -> ToolResult:
        """Create or overwrite a text file in your workspace."""
        done = await on_disk(path, lambda file: _write(file, content))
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
        done = await on_disk(path, lambda file: _write(file, _replace_once(file, old, new)))
        return ToolResult(f"{done} to {path}.", f"edit_file {path}: ok")

    @read_only
    @tool
    async def search_files(pattern: str, path: str = ".") -> ToolResult:
        """Find the lines in your workspace's files that match a regular expression."""
        found = await on_disk(path, lambda place: _search(workspace.resolve(), place, pattern))
        return ToolResult(found, f"search_files {pattern} in {path}: ok")

    return [read_file, write_file, edit_file, list_files, search_files]


def send_file_tool(workspace: Path, send: Callable[[str, bytes], Awaitable[None]]) -> Tool:
    """Build the tool that hands a workspace file's name and bytes to `send`."""

    @tool
    async def send_file(path: str) -> ToolResult:
        """Send a file from your workspace to the chat."""
        data = await _on_disk(workspace, path, lambda file: _read_bytes(file, _MAX_SENT_BYTES))
        await send(Path(path).name, data)
        return ToolResult("Sent.", f"send_file {path}: ok")

    return send_file


async def _on_disk(workspace: Path, path: str, action: Callable[[Path], T]) -> T:
    """Run an action on a workspace path, off the event loop, with its errors as `ToolError`s."""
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


def _read_bytes(file: Path, max_bytes: int) -> bytes:
    if file.stat().st_size > max_bytes:
        raise ToolError(f"{file.name} is larger than {max_bytes // 10**6} MB.")
    if not file.is_file():  # Reading a pipe would never end.
        raise ToolError(f"{file.name} is not a file.")
    return file.read_bytes()


def _read(file: Path) -> str:
    data = _read_bytes(file, _MAX_READ_BYTES)
    if b"\0" in data[:8_192]:
        raise ToolError(f"{file.name} is not a text file.")
    return data.decode("utf-8-sig", errors="replace")


def _write(file: Path, content: str) -> str:
    if file.exists() and not file.is_file():
        raise ToolError(f"{file.name} is not a file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    data = replace_surrogates(content).encode()
    write_atomically(file, data)
    return f"Wrote {len(data)} bytes"


def _list(folder: Path) -> str:
    lines = [
        f"{entry.name}/"
        if entry.is_dir() and not entry.is_symlink()
        else f"{entry.name} ({entry.lstat().st_size} bytes)"
        for entry in sorted(folder.iterdir())
    ]
    return "\n".join(lines) or "(no files)"


def _replace_once(file: Path, old: str, new: str) -> str:
    """The file's text with the one occurrence of `old` replaced, in the file's own line ends."""
    try:
        text = _read_bytes(file, _MAX_READ_BYTES).decode()
    except UnicodeDecodeError:
        raise ToolError(f"{file.name} is not UTF-8 text.") from None
    if old not in text and "\r\n" in text:
        old = old.replace("\n", "\r\n")
        new = new.replace("\n", "\r\n")
    found = text.count(old) if old else 0
    if found != 1:
        raise ToolError(f"`old` occurs {found} times. Copy it exactly, with enough around it.")
    return text.replace(old, new)


def _search(workspace: Path, place: Path, pattern: str) -> str:
    """The matching lines as `path:number: text`, up to a limit on their count and on time."""
    found: list[str] = []
    try:
        wanted = regex.compile(pattern)
        deadline = time.monotonic() + _SEARCH_TIMEOUT
        for file, number, line in _walk_lines(place):
            if wanted.search(line, timeout=max(deadline - time.monotonic(), 1e-6)):
                found.append(f"{file.relative_to(workspace)}:{number}: {line[:_MAX_LINE_CHARS]}")
            if len(found) >= _MAX_MATCHES or time.monotonic() > deadline:
                raise TimeoutError
    except regex.error as error:
        raise ToolError(f"The pattern is not valid: {error}.") from None
    except TimeoutError:
        found.append("[Stopped early. Narrow the pattern or the path.]")
    return "\n".join(found) or "No matches."


def _walk_lines(place: Path) -> Iterator[tuple[Path, int, str]]:
    """Yield each file, line number and line under `place`. Links and non-text are skipped."""
    place.stat()  # A missing path is an error, and not an empty search.
    files = [place] if place.is_file() else []
    for folder, inner, names in os.walk(place):
        inner[:] = sorted(name for name in inner if name not in _NOT_SEARCHED)
        files += [Path(folder, name) for name in sorted(names)]
    for file in files:
        if file.is_symlink():
            continue
        with suppress(ToolError, OSError):
            yield from ((file, n, line) for n, line in enumerate(_read(file).splitlines(), 1))
