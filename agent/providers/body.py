"""The steps of building a request's body that the wire protocols share."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from agent.messages import Json
from agent.providers.endpoint import Endpoint
from agent.providers.wire import Request

_MAX_INLINE_MESSAGES = 1_000


async def build_body(
    build: Callable[[Endpoint, Request], Json], endpoint: Endpoint, request: Request
) -> Json:
    """Build the body, in a thread if so many messages would hold up the event loop."""
    if len(request.messages) <= _MAX_INLINE_MESSAGES:
        return build(endpoint, request)
    return await asyncio.to_thread(build, endpoint, request)


def finish_body(body: Json, endpoint: Endpoint, request: Request) -> Json:
    """The body with any temperature, less the fields that are refused, plus the user's own."""
    if request.temperature is not None:
        body = body | {"temperature": request.temperature}
    refused = {*endpoint.server.refuses, *request.omit}
    accepted = {name: value for name, value in body.items() if name not in refused}
    return merge(accepted, request.extra_body)


def merge(body: Json, more: Mapping[str, Any]) -> Json:
    """A copy with more fields. Objects are merged in turn, and a null removes its field."""
    merged = dict(body)
    for name, value in more.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(merged.get(name), dict):
            merged[name] = merge(merged[name], value)
        else:
            merged[name] = value
    return merged
