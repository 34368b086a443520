"""`call_llm`: how a synchronous context engine asks the summary model."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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
    summariser: Summariser
    loop: asyncio.AbstractEventLoop


_session: ContextVar[_Host | None] = ContextVar("auxiliary_host", default=None)
_standby: list[_Host] = []


@contextmanager
def use_summariser(summariser: Summariser | None) -> Iterator[None]:
    """Within this, `call_llm` reaches one session's summary model."""
    token = _session.set(_Host(summariser, asyncio.get_running_loop()) if summariser else None)
    try:
        yield
    finally:
        _session.reset(token)


@contextmanager
def use_default_summariser(summariser: Summariser) -> Iterator[None]:
    """For calls from threads that an engine starts itself, which belong to no session."""
    _standby.append(host := _Host(summariser, asyncio.get_running_loop()))
    try:
        yield
    finally:
        _standby.remove(host)


def _host() -> _Host:
    host = _session.get() or next(iter(_standby), None)
    with suppress(RuntimeError):  # On the host's own loop, waiting would never end.
        host = None if host and asyncio.get_running_loop() is host.loop else host
    if host is None:
        raise ThreadkeepError("call_llm works only inside an engine's plain (not async) methods.")
    return host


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
    host = _host()
    asked = host.summariser.model
    if model and model != asked.name:
        asked = Model(replace(asked.endpoint, model=model), asked.limits)
    request = Request(repair(messages), max_tokens=max_tokens or asked.limits.window // 4)
    call = asyncio.wait_for(host.summariser.ask(asked, request), timeout)
    reply = asyncio.run_coroutine_threadsafe(call, host.loop).result()
    choice = SimpleNamespace(
        message=SimpleNamespace(role="assistant", content=redact(reply.text)),
        finish_reason="length" if reply.stop == "length" else "stop",
    )
    return SimpleNamespace(choices=[choice], model=asked.name, usage=reply.usage)
