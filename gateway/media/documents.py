"""Files. Each is saved in the workspace, and a short text also goes with its message."""

import asyncio
import errno
import itertools
import logging
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from agent.bounded.runner import run_bounded
from agent.disk import require_room
from agent.errors import ThreadkeepError
from agent.tokens import estimate_tokens_rough
from gateway.media import AttachmentContent, enclose
from gateway.media.decoding import decode_document

log = logging.getLogger(__name__)

_DECODING_SECONDS = 60
_MAX_NAME_CHARS = 60
_MAX_CHARS_PER_TOKEN = 8
_OPENING_CHARS = 500


async def read_document(name: str, data: bytes, workspace: Path, tokens: int) -> AttachmentContent:
    """Save a file in the workspace, and return as much of its text as goes with the message.

    That is all of it if it fits in `tokens`. Otherwise it is the opening, with the name of a UTF-8
    file that has the rest: the original, or a converted copy beside it.
    """
    path = await _save(workspace, name, data)
    max_chars = max(_MAX_CHARS_PER_TOKEN * tokens, _OPENING_CHARS)
    text = await run_bounded(
        partial(decode_document, data, max_chars),
        owner=workspace,
        seconds=_DECODING_SECONDS,
        cure="Send a part of it.",
    )
    if text is None:
        return AttachmentContent(f"[The file {path} is in the workspace. It is not text.]")
    if text.length <= max_chars and estimate_tokens_rough(text.opening) <= tokens:
        return AttachmentContent(enclose("file", path, text.opening))
    if text.converted is not None:
        path = await _save(workspace, f"{name}.txt", text.converted)
    about = f"{path}, only the start of {text.length:,} characters; read_file has the rest"
    return AttachmentContent(enclose("file", about, text.opening[:_OPENING_CHARS]))


async def _save(workspace: Path, name: str, data: bytes) -> str:
    """Write a new file in the workspace and return its name, or say why that cannot be done."""
    try:
        return await asyncio.to_thread(_write_new_file, workspace, name, data)
    except OSError as error:
        log.warning("An attachment could not be saved in %s: %s.", workspace, error.strerror)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise ThreadkeepError(
                "The server's disk has no room for it. Send a smaller part, or ask the owner to "
                "free some space."
            ) from error
        raise ThreadkeepError(
            f"It could not be saved ({error.strerror}). Ask the owner to look at the log."
        ) from error


def _write_new_file(workspace: Path, name: str, data: bytes) -> str:
    """Write all of a file or none of it, and leave the database room to write."""
    workspace.mkdir(parents=True, exist_ok=True)
    require_room(workspace, len(data))
    for file in _candidate_paths(workspace, name):
        try:
            new = file.open("xb")  # Nothing is overwritten, and no link is followed.
        except FileExistsError:
            continue
        break
    try:
        with new:
            new.write(data)
        require_room(workspace, 0)  # Others may have been writing too.
    except OSError:
        file.unlink()
        raise
    return file.name


def _candidate_paths(workspace: Path, name: str) -> Iterator[Path]:
    """A safe form of the name that the sender gave, and then the same with 2, 3 and so on."""
    safe = Path(re.sub(r"[^\w.+-]+", "_", name)[-_MAX_NAME_CHARS:].lstrip(".-") or "file")
    yield workspace / safe
    for number in itertools.count(2):
        yield workspace / safe.with_stem(f"{safe.stem}-{number}")
