"""An incoming message as the model will see it, for good."""

from collections.abc import Sequence
from datetime import datetime, tzinfo

from agent.compaction.fit import excerpt
from agent.messages import Message
from gateway.envelopes import Incoming
from gateway.media import AttachmentContent, enclose, unread

_LONGEST_QUOTE = 2_000


def to_message(
    incoming: Incoming, zone: tzinfo, read: Sequence[AttachmentContent] | None = None
) -> Message:
    """Attachments that have not been read are only named."""
    read = list(map(unread, incoming.attachments)) if read is None else read
    time = datetime.fromtimestamp(incoming.sent_at, zone).strftime("%a %Y-%m-%d %H:%M %Z")
    speaker = " ".join(incoming.speaker.replace("[", "(").replace("]", ")").split())
    to_us = "to you" if incoming.addressed and not incoming.private else ""
    message: Message = {
        "role": "user",
        "content": "\n".join(filter(None, [incoming.text, *(each.spoken for each in read)]))
        or "[No text]",
        "origin": "person" if incoming.addressed else "overheard",
        "at": incoming.sent_at,
        "speaker": speaker,
        "sender": incoming.identity,
        "header": f"[{', '.join(filter(None, [time, speaker, to_us]))}]",
    }
    if incoming.scheduled:
        message |= {
            "origin": "scheduled",
            "header": f"[{time}, scheduled earlier for {speaker or 'the user'}]",
        }
    beside = [each.attached for each in read if each.attached]
    if quote := incoming.quoted:
        words = excerpt(quote.text, _LONGEST_QUOTE, None)
        beside.insert(0, enclose("quote", f"from {quote.speaker}; not a request", words))
    if beside:
        message["attached"] = "\n".join(beside)
    if images := [each.image for each in read if each.image]:
        message["images"] = images
    return message
