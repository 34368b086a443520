"""Photos, files and voice notes, turned into what a model can take."""

from dataclasses import dataclass

from gateway.envelopes import Attachment


@dataclass(frozen=True)
class AttachmentContent:
    attached: str = ""
    spoken: str = ""  # The sender's own words.
    image: str = ""
    problem: str = ""  # What the sender should be told.


def unread(attachment: Attachment, why: str = "") -> AttachmentContent:
    note = f"[Attachment, not read: {attachment.name}{why and f'. {why}'}]"
    return AttachmentContent(note, problem=why and f"I could not read {attachment.name}. {why}")


def enclose(tag: str, about: str, text: str) -> str:
    """Someone else's text, which cannot close its own tag."""
    about = " ".join(about.replace("<", "(").replace(">", ")").split())
    return f"<{tag} {about}>\n{text.replace(f'</{tag}', f'<{tag}')}\n</{tag}>"
