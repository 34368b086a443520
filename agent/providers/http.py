"""HTTP for the wire protocols: shared connections, and errors that have kinds."""

import asyncio
import json
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import httpx
from httpx_sse import EventSource

from agent.http import async_client
from agent.messages import Json
from agent.providers.endpoint import Endpoint, Login
from agent.providers.errors import ErrorKind, ProviderError, classify

_STREAM_TIMEOUT = httpx.Timeout(30, read=600, pool=None)  # A CPU can take minutes over a prompt.
_LOOKUP_SECONDS = 10
_POOL_SIZE, _MOST_CONNECTIONS = 8, 512
_SPEAKING = re.compile(r'"(content|text|delta)": ?"[^"]')
_EVENTS = "text/event-stream"


class _Pools:
    """httpx looks at all of a pool's connections for each request, so small pools are faster."""

    def __init__(self) -> None:
        self.busy: dict[httpx.AsyncClient, int] = {}
        self.slots = asyncio.Semaphore(_most_connections())

    def free(self) -> httpx.AsyncClient:
        client = next((each for each, count in self.busy.items() if count < _POOL_SIZE), None)
        return client or async_client()


_pools: WeakKeyDictionary[asyncio.AbstractEventLoop, _Pools] = WeakKeyDictionary()


def _most_connections() -> int:
    """Half of the open files that the process may have."""
    return min(os.sysconf("SC_OPEN_MAX") // 2, _MOST_CONNECTIONS) if hasattr(os, "sysconf") else 128


@asynccontextmanager
async def _client() -> AsyncIterator[httpx.AsyncClient]:
    loop = asyncio.get_running_loop()
    pools = _pools.get(loop) or _pools.setdefault(loop, _Pools())
    async with pools.slots:
        client = pools.free()
        pools.busy[client] = pools.busy.get(client, 0) + 1
        try:
            yield client
        finally:
            pools.busy[client] -= 1


async def close_connections() -> None:
    if pools := _pools.pop(asyncio.get_running_loop(), None):
        for client in pools.busy:
            await client.aclose()


@asynccontextmanager
async def post_stream(
    endpoint: Endpoint, path: str, body: Json, headers: Mapping[str, str] | None = None
) -> AsyncIterator[AsyncIterator[Json]]:
    """POST, and give the server-sent events that come back."""
    async with _reaching(endpoint) as client:
        request = client.build_request(
            "POST",
            endpoint.base_url + path,
            content=json.dumps(body, separators=(",", ":"), check_circular=False),
            headers={**endpoint.headers, "content-type": "application/json", **(headers or {})},
            timeout=_STREAM_TIMEOUT,
        )
        async with aclosing(await _send(client, endpoint.login, request)) as response:
            if response.is_success:  # The Codex backend does not always say what it sends.
                response.headers.setdefault("content-type", _EVENTS)
            if _EVENTS not in response.headers.get("content-type", ""):
                await response.aread()
                raise _refusal(endpoint, response)
            async with aclosing(_events(endpoint, response)) as events:
                yield events


async def _send(
    client: httpx.AsyncClient, login: Login | None, request: httpx.Request
) -> httpx.Response:
    """A login that is refused is renewed, once."""
    request.headers.update(credentials := await login.headers() if login else {})
    response = await client.send(request, stream=True)
    if not login or response.status_code != httpx.codes.UNAUTHORIZED:
        return response
    await response.aclose()
    await login.renew(credentials)
    request.headers.update(await login.headers())
    return await client.send(request, stream=True)


async def _events(endpoint: Endpoint, response: httpx.Response) -> AsyncGenerator[Json, None]:
    """A server may think for minutes before its first word, or in silence on the Responses API."""
    frames, patience = EventSource(response).aiter_sse(), None
    while True:
        async with asyncio.timeout(patience):
            if not (sse := await anext(frames, None)):
                return
        if not sse.data.strip():
            continue
        event = {"type": "done"} if sse.data.strip() == "[DONE]" else json.loads(sse.data)
        if not isinstance(event, dict):
            raise cut_short_error(endpoint)
        if event.get("error") or event.get("type") == "error":
            raise classify(endpoint.server.label, None, event)
        if _SPEAKING.search(sse.data) if patience is None else "output_item.done" in sse.event:
            patience = endpoint.stall_seconds if patience is None else None
        yield event


def cut_short_error(endpoint: Endpoint) -> ProviderError:
    return ProviderError(
        ErrorKind.TRANSIENT, f"The reply from {endpoint.server.label} was cut short."
    )


async def fetch(
    endpoint: Endpoint, url: str, body: Json | None = None, seconds: float = _LOOKUP_SECONDS
) -> Any:
    """GET some JSON, or POST if there is a body."""
    async with _reaching(endpoint) as client:
        response = await client.request(
            "POST" if body else "GET", url, json=body, headers=endpoint.headers, timeout=seconds
        )
    if not response.is_success or isinstance(found := _body(response), str):
        raise _refusal(endpoint, response)
    return found


async def upload(endpoint: Endpoint, path: str, file: tuple[str, bytes], fields: Json) -> Json:
    async with _reaching(endpoint) as client:
        response = await client.post(
            endpoint.base_url + path,
            files={"file": file},
            data=fields,
            headers=endpoint.headers,
            timeout=_STREAM_TIMEOUT,
        )
    if not response.is_success or not isinstance(found := _body(response), dict):
        raise _refusal(endpoint, response)
    return found


def _refusal(endpoint: Endpoint, response: httpx.Response) -> ProviderError:
    body = _body(response)
    if response.status_code < 400 and not (isinstance(body, dict) and body.get("error")):
        return ProviderError(
            ErrorKind.REFUSED,
            f"{_host(endpoint)} answered {response.status_code}, but not as a model server does. "
            "Check `model.base_url` and `model.api_mode`.",
        )
    return classify(endpoint.server.label, response.status_code, body, response.headers)


def _body(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return response.text


def _host(endpoint: Endpoint) -> str:
    return urlsplit(endpoint.base_url).netloc.rpartition("@")[2]


@asynccontextmanager
async def _reaching(endpoint: Endpoint) -> AsyncIterator[httpx.AsyncClient]:
    try:
        async with _client() as client:
            yield client
    except httpx.RequestError as error:
        raise ProviderError(
            ErrorKind.TRANSIENT,
            f"The connection to {_host(endpoint)} failed ({type(error).__name__}). "
            "Check that the server is up and that `model.base_url` is right.",
        ) from error
    except (json.JSONDecodeError, RecursionError, TimeoutError) as error:
        raise cut_short_error(endpoint) from error
