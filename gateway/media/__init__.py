"""Photos, files and voice notes, turned into what a model can take."""

from dataclasses import dataclass

from gateway.envelopes import Attachment


@dataclass(frozen=True)
class AttachmentContent:
    """What reading one attachment adds to its message. Any of the fields may be empty."""

    attached: str = ""  # Text for the model that is not the sender's own words.
    spoken: str = ""  # The sender's own words.
    image: str = ""  # A data URL.
    problem: str = ""  # What the sender should be told.


def unread(attachment: Attachment, why: str = "") -> AttachmentContent:
    """Name an attachment that was not read. If there is a reason, the sender is told it too."""
    if not why:
        return AttachmentContent(f"[Attachment, not read: {attachment.name}]")
    return AttachmentContent(
        f"[Attachment, not read: {attachment.name}. {why}]",
        problem=f"I could not read {attachment.name}. {why}",
    )


def enclose(tag: str, about: str, text: str) -> str:
    """Wrap someone else's text in a tag, which neither it nor the `about` label can close."""
    label = " ".join(about.replace("<", "(").replace(">", ")").split())
    body = text.replace(f"</{tag}", f"<{tag}")
    return f"<{tag} {label}>\n{body}\n</{tag}>"
