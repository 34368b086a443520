"""Work on a text whose size an outsider has chosen, which has to stay off the event loop."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_MAX_INLINE_CHARS = 10_000


async def offload(chars: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do the work in a thread, unless it reads so few characters that the hop would cost more.

    A thread helps only if no single call in it holds the GIL for long. A search with `re` holds it
    throughout, and one with `regex` releases it.
    """
    if chars <= _MAX_INLINE_CHARS:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)
