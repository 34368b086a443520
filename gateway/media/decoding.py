"""From an attachment's bytes to a picture or text. These functions run in a bounded process.

Each imports its library itself, so that the daemon never loads one.
"""

import codecs
import io
from dataclasses import dataclass

from agent.bounded.child import Damaged
from agent.errors import ThreadkeepError


@dataclass(frozen=True)
class DocumentText:
    """A document's text, in the forms that the daemon can use without going through it."""

    opening: str
    length: int  # Of the whole, in characters.
    converted: bytes | None  # The whole as UTF-8, unless the document is just that already.


def decode_picture(data: bytes) -> str | None:
    """A picture as a data URL that every provider accepts. None if the data is no picture."""
    from gateway.media.pictures import as_data_url

    return as_data_url(data)


def decode_document(data: bytes, opening_chars: int) -> DocumentText | None:
    """A document's text. None if it is of no kind that has any."""
    is_pdf = data[:1_024].lstrip().startswith(b"%PDF-")
    text = _read_pdf(data) if is_pdf else _read_plain_text(data)
    if text is None:
        return None
    encoded = text.encode(errors="replace")
    opening = text[:opening_chars].encode(errors="replace").decode()
    return DocumentText(opening, len(text), None if encoded == data else encoded)


def _read_plain_text(data: bytes) -> str | None:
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


def _read_pdf(data: bytes) -> str:
    from pypdf import PdfReader
    from pypdf.errors import LimitReachedError

    try:
        text = "\n\n".join(page.extract_text() for page in PdfReader(io.BytesIO(data)).pages)
    except LimitReachedError:
        raise ThreadkeepError("The PDF is too large once unpacked. Send a part of it.") from None
    except Exception:  # pypdf raises errors of every kind for a damaged file.
        raise Damaged(
            "The PDF is damaged or has a password. Send a copy that opens without one."
        ) from None
    if not text.strip():
        raise ThreadkeepError(
            "The PDF has no text in it. If it is a scan, send its pages as photos."
        )
    return text
