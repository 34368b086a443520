"""Files. Each is saved in the workspace, and a short text also goes with its message."""

import asyncio
import codecs
import itertools
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE
from pathlib import Path

from agent.errors import ThreadkeepError
from agent.tokens import estimate_tokens_rough
from gateway.media import AttachmentContent, enclose

_PDF_TIMEOUT = 60
_MAX_NAME_CHARS = 60
_OPENING_CHARS = 500


async def read_document(name: str, data: bytes, workspace: Path, tokens: int) -> AttachmentContent:
    """Save a file in the workspace, and return as much of its text as goes with the message.

    That is all of it if it fits in `tokens`. Otherwise it is the opening, with the name of a UTF-8
    file that has the rest: the original, or a converted copy beside it.
    """
    path = await asyncio.to_thread(_save, workspace, name, data)
    is_pdf = data[:1_024].lstrip().startswith(b"%PDF-")
    text = await _read_pdf(data) if is_pdf else _decode(data)
    if text is None:
        return AttachmentContent(f"[The file {path} is in the workspace. It is not text.]")
    if len(text) < 8 * tokens and estimate_tokens_rough(text) <= tokens:
        return AttachmentContent(enclose("file", path, text))
    if is_pdf or text.encode() != data:
        path = await asyncio.to_thread(_save, workspace, f"{name}.txt", text.encode())
    about = f"{path}, only the start of {len(text):,} characters; read_file has the rest"
    return AttachmentContent(enclose("file", about, text[:_OPENING_CHARS]))


def _save(workspace: Path, name: str, data: bytes) -> str:
    """Write a new file under a safe form of `name`, numbered if taken, and return that name.

    The name is the sender's text, so nothing is overwritten and no link is followed.
    """
    safe = Path(re.sub(r"[^\w.+-]+", "_", name)[-_MAX_NAME_CHARS:].lstrip(".-") or "file")
    workspace.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        file = workspace / (safe if number == 1 else safe.with_stem(f"{safe.stem}-{number}"))
        try:
            with file.open("xb") as new:
                new.write(data)
        except FileExistsError:
            continue
        break
    return file.name


def _decode(data: bytes) -> str | None:
    """Decode as UTF-16 or UTF-8, or else by a guess at the encoding. None if it is not text."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data:
        return None
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

        guess = from_bytes(data).best()
        return str(guess) if guess else None


async def _read_pdf(data: bytes) -> str:
    """Extract a PDF's text in a process of its own, which can be killed if it takes too long."""
    script = Path(__file__).with_name("pdf.py")
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", script, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    try:
        text, _ = await asyncio.wait_for(process.communicate(data), _PDF_TIMEOUT)
    except TimeoutError:
        raise ThreadkeepError("The PDF takes too long to read. Send a part of it.") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise ThreadkeepError("The PDF is damaged or has a password.")
    if not text.strip():
        raise ThreadkeepError(
            "The PDF has no text in it. If it is a scan, send its pages as photos."
        )
    return text.decode()
