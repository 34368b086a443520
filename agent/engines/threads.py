"""Running a plugin's code so that it can block neither the event loop nor the exit."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class PluginTimeout(Exception):
    """A plugin's code did not return in time."""


async def run_in_thread(function: Callable[[], Any], seconds: float) -> Any:
    """Call a plain or async function with a timeout. It has its own thread, as it may hang."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
        except BaseException as error:  # Such as a call to `sys.exit`.
            future.set_exception(RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    try:
        async with asyncio.timeout(seconds) as limit:
            result = await asyncio.wrap_future(future)
            return await result if inspect.isawaitable(result) else result
    except TimeoutError:
        if limit.expired():
            raise PluginTimeout(f"it did not return within {seconds:g} s") from None
        raise
