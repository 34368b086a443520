"""`call_llm`: how a synchronous context engine asks the summary model."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from agent.compaction.summary import Summariser
from agent.errors import ThreadkeepError
from agent.history.repair import repair
from agent.messages import Message
from agent.providers.model import Model
from agent.providers.wire import Request
from agent.redaction import redact

__all__ = ["call_llm"]


@dataclass(frozen=True)
class _Host:
    """Where `call_llm` sends a request: a summariser, and the event loop that it runs on."""

    summariser: Summariser
    loop: asyncio.AbstractEventLoop


_session_host: ContextVar[_Host | None] = ContextVar("auxiliary_host", default=None)
_default_hosts: list[_Host] = []


@contextmanager
def use_summariser(summariser: Summariser | None) -> Iterator[None]:
    """Within this, `call_llm` reaches one session's summary model."""
    host = _Host(summariser, asyncio.get_running_loop()) if summariser else None
    token = _session_host.set(host)
    try:
        yield
    finally:
        _session_host.reset(token)


@contextmanager
def use_default_summariser(summariser: Summariser) -> Iterator[None]:
    """Within this, `call_llm` reaches this summary model when it is called outside any session.

    That is the case in threads that an engine starts itself.
    """
    host = _Host(summariser, asyncio.get_running_loop())
    _default_hosts.append(host)
    try:
        yield
    finally:
        _default_hosts.remove(host)


def _find_host() -> _Host:
    """The session's host, or else the default. On its own loop, waiting for it would never end."""
    host = _session_host.get() or next(iter(_default_hosts), None)
    if host is None or _is_running_on(host.loop):
        raise ThreadkeepError("call_llm works only inside an engine's plain (not async) methods.")
    return host


def _is_running_on(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:  # This thread has no loop.
        return False


def call_llm(
    task: str | None = None,
    *,
    messages: Sequence[Message],
    max_tokens: int | None = None,
    temperature: float | None = None,
    model: str | None = None,
    timeout: float | None = None,
    **_: Any,
) -> Any:
    """Ask the summary model and wait. The text is at `.choices[0].message.content`.

    `temperature` is accepted and not sent, because current models refuse it.
    """
    host = _find_host()
    chosen = host.summariser.model
    if model and model != chosen.name:
        chosen = Model(replace(chosen.endpoint, model=model), chosen.limits)
    request = Request(repair(messages), max_tokens=max_tokens or chosen.limits.window // 4)
    call = asyncio.wait_for(host.summariser.ask(chosen, request), timeout)
    reply = asyncio.run_coroutine_threadsafe(call, host.loop).result()
    choice = SimpleNamespace(
        message=SimpleNamespace(role="assistant", content=redact(reply.text)),
        finish_reason="length" if reply.stop == "length" else "stop",
    )
    return SimpleNamespace(choices=[choice], model=chosen.name, usage=reply.usage)
