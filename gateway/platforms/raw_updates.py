"""Updates as a platform has sent them, before its library has parsed them."""

from typing import Any

from agent.clock import Clock
from gateway.envelopes import RawUpdate
from gateway.platforms.base import Host
from gateway.runtime.retries import Form, GaveUp, attempt


async def take_in(update: RawUpdate, hand_over: Form[None], host: Host, clock: Clock) -> None:
    """Hand an update over, or else set it aside. Once this returns, it may be acknowledged.

    A database that is away is waited for. If it takes neither the message nor the raw update, its
    error is raised, so that nothing is acknowledged unstored.
    """
    try:
        await attempt(f"An update from {update.platform}", [hand_over], clock)
    except GaveUp as cause:
        await host.set_aside(update, cause)


def field_at(data: object, *path: str) -> Any:
    """The value under those nested keys, or None if the data has another shape."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def text_at(data: object, *path: str) -> str:
    """The string under those keys, or an empty one."""
    value = field_at(data, *path)
    return value if isinstance(value, str) else ""


def id_at(data: object, *path: str) -> int:
    """The id under those keys, whether it is a number or a string of digits. Otherwise zero."""
    try:
        return int(field_at(data, *path))
    except (TypeError, ValueError, OverflowError):
        return 0
