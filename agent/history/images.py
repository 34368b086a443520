"""Keeping images from making a request too large, or unacceptable."""

from collections.abc import Sequence

from agent.messages import Message, without

UNSEEN = "[An image was here. This model cannot be shown it.]"

_DROPPED = "[An image was here. It has been removed to save space.]"
_MAX_IMAGES = 80
_MAX_IMAGE_BYTES = 16_000_000  # Servers limit a request's bytes, whatever its tokens.


def without_images(messages: Sequence[Message], note: str = UNSEEN) -> list[Message]:
    """Replace each message's images by `note`, which joins its attachments."""
    return [
        {**without(m, "images"), "attached": f"{m.get('attached', '')}\n{note}".strip()}
        if "images" in m
        else m
        for m in messages
    ]


def limit_images(messages: list[Message]) -> list[Message]:
    """Keep the images within the count and the bytes that one request may have.

    While they are over, the older half of the messages that have images lose them. Many go at once
    so that the cached prefix seldom changes.
    """
    with_images = [i for i, message in enumerate(messages) if "images" in message]
    images = [image for i in with_images for image in messages[i]["images"]]
    if len(images) <= _MAX_IMAGES and sum(map(len, images)) <= _MAX_IMAGE_BYTES:
        return messages
    cut = with_images[(len(with_images) - 1) // 2] + 1
    return limit_images(without_images(messages[:cut], _DROPPED) + messages[cut:])
