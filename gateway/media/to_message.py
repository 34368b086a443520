"""Turning what a platform delivered into the message that is stored and shown to the model."""

from collections.abc import Sequence
from datetime import datetime, tzinfo

from agent.compaction.fit import excerpt
from agent.messages import Message
from gateway.envelopes import Incoming
from gateway.media import AttachmentContent, enclose, unread

_MAX_QUOTE_CHARS = 2_000


def to_message(
    incoming: Incoming, zone: tzinfo, read: Sequence[AttachmentContent] | None = None
) -> Message:
    """Build the user message for `incoming`, with the content that was `read` from its attachments.

    The sender's own words, typed or spoken, are the content. Quotes and files go in `attached`.
    Without `read`, attachments are only named. The header is fixed here for good, so that the
    cached prefix never changes.
    """
    if read is None:
        read = [unread(attachment) for attachment in incoming.attachments]
    own_words = "\n".join(filter(None, [incoming.text, *(each.spoken for each in read)]))
    time = datetime.fromtimestamp(incoming.sent_at, zone).strftime("%a %Y-%m-%d %H:%M %Z")
    speaker = " ".join(incoming.speaker.replace("[", "(").replace("]", ")").split())
    addressee = "to you" if incoming.addressed and not incoming.private else ""
    message: Message = {
        "role": "user",
        "content": own_words or "[No text]",
        "origin": "person" if incoming.addressed else "overheard",
        "at": incoming.sent_at,
        "speaker": speaker,
        "sender": incoming.identity,
        "header": f"[{', '.join(filter(None, [time, speaker, addressee]))}]",
    }
    if incoming.scheduled:
        message |= {
            "origin": "scheduled",
            "header": f"[{time}, scheduled earlier for {speaker or 'the user'}]",
        }
    attached = [each.attached for each in read if each.attached]
    if quote := incoming.quoted:
        words = excerpt(quote.text, _MAX_QUOTE_CHARS, None)
        attached.insert(0, enclose("quote", f"from {quote.speaker}; not a request", words))
    if attached:
        message["attached"] = "\n".join(attached)
    if images := [each.image for each in read if each.image]:
        message["images"] = images
    return message
