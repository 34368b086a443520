"""Keeping images from making a request too large, or unacceptable."""

from collections.abc import Sequence

from agent.messages import Message, without

UNSEEN = "[An image was here. This model cannot be shown it.]"

_DROPPED = "[An image was here. It has been removed to save space.]"
_MOST_IMAGES = 80
_MOST_BYTES = 16_000_000  # Servers limit a request's bytes, whatever its tokens.


def without_images(messages: Sequence[Message], note: str = UNSEEN) -> list[Message]:
    return [
        {**without(m, "images"), "attached": f"{m.get('attached', '')}\n{note}".strip()}
        if "images" in m
        else m
        for m in messages
    ]


def limit_images(messages: list[Message]) -> list[Message]:
    """If there are too many images, the older half go at once, so the prefix seldom changes."""
    places = [i for i, message in enumerate(messages) if "images" in message]
    images = [image for i in places for image in messages[i]["images"]]
    if len(images) <= _MOST_IMAGES and sum(map(len, images)) <= _MOST_BYTES:
        return messages
    cut = places[(len(places) - 1) // 2] + 1
    return limit_images(without_images(messages[:cut], _DROPPED) + messages[cut:])
