"""What is too large to take."""

from gateway.envelopes import Attachment

MAX_DOWNLOAD_BYTES = 20_000_000  # Telegram gives a bot no more.
MAX_TEXT_CHARS = 1_000_000


def too_large(attachment: Attachment) -> str | None:
    """What to tell the sender if the attachment is over the limit, and otherwise None."""
    if attachment.size <= MAX_DOWNLOAD_BYTES:
        return None
    size = attachment.size / 10**6
    limit = MAX_DOWNLOAD_BYTES // 10**6
    return f"{attachment.name} has {size:.1f} MB, and I can take {limit} MB. Send a smaller part."


def too_long(text: str) -> str | None:
    """What to tell the sender if the text is over the limit, and otherwise None."""
    if len(text) <= MAX_TEXT_CHARS:
        return None
    return (
        f"That has {len(text):,} characters, and I can take {MAX_TEXT_CHARS:,}. Send it as a file."
    )
