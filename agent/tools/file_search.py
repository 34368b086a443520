"""Finding the lines that match a regular expression. This runs in a bounded process."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import regex

from agent.errors import ThreadkeepError
from agent.tools.file_reading import read_text_chunks

SEARCH_SECONDS = 10

_LINE_SECONDS = 0.5
_MAX_MATCHES = 200
_MAX_LINE_CHARS = 300
_NOT_SEARCHED = (".git", ".venv", "node_modules", "__pycache__")


def search(workspace: Path, place: Path, pattern: str) -> str:
    """The matching lines as `path:number: text`, up to a limit on their count and on time."""
    wanted = _compile(pattern)
    deadline = time.monotonic() + SEARCH_SECONDS
    found: list[str] = []
    for file in _walk(place):
        name = file.relative_to(workspace)
        for number, line in enumerate(_lines(file), 1):
            try:
                if wanted.search(line, timeout=_LINE_SECONDS):
                    found.append(f"{name}:{number}: {line[:_MAX_LINE_CHARS]}")
            except TimeoutError:
                problem = f"The pattern is too slow on {name}:{number}. Use fewer repeats in it."
                if not found:
                    raise ThreadkeepError(problem) from None
                return _stopped_early(found, problem)
            if len(found) >= _MAX_MATCHES or time.monotonic() > deadline:
                return _stopped_early(found, "Narrow the pattern or the path.")
    return "\n".join(found) or "No matches."


def _stopped_early(found: list[str], cure: str) -> str:
    return "\n".join([*found, f"[Stopped early. {cure}]"])


def _compile(pattern: str) -> regex.Pattern[str]:
    try:
        return regex.compile(pattern)
    except (regex.error, ValueError) as error:
        raise ThreadkeepError(f"The pattern is not valid: {error}.") from None
    except (MemoryError, RecursionError, OverflowError):
        raise ThreadkeepError(
            "The pattern is too large. Use smaller repeat counts and less nesting."
        ) from None


def _walk(place: Path) -> Iterator[Path]:
    """Yield the files at or under `place`, by name, each folder's own first. Links are skipped.

    `os.walk` recurses before Python 3.12, and so fails on deep folders.
    """
    if place.is_file():
        yield place
    folders = [place]
    while folders:
        inner = []
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_file(follow_symlinks=False):
                    yield Path(entry)
                elif entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_SEARCHED:
                    inner.append(Path(entry))
        folders += reversed(inner)


def _lines(file: Path) -> list[str]:
    """A file's lines, or none if it cannot be read as text."""
    try:
        return "".join(read_text_chunks(file)).splitlines()
    except (ThreadkeepError, OSError):
        return []
