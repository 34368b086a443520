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
_LOOKUP_TIMEOUT = 10
_POOL_SIZE = 8
_MAX_CONNECTIONS = 512
_MAX_CONNECTIONS_WITHOUT_SYSCONF = 128
_CARRIES_TEXT = re.compile(r'"(content|text|delta)": ?"[^"]')
_EVENT_STREAM = "text/event-stream"


class _ConnectionPools:
    """One event loop's HTTP clients, each a small pool, under one limit on connections.

    httpx looks at all of a pool's connections for each request, so small pools are faster.
    """

    def __init__(self) -> None:
        self.busy: dict[httpx.AsyncClient, int] = {}  # Requests in flight, by client.
        self.slots = asyncio.Semaphore(_connection_limit())

    def pick_client(self) -> httpx.AsyncClient:
        """The first client that has room, or a new one."""
        client = next((each for each, count in self.busy.items() if count < _POOL_SIZE), None)
        return client or async_client()


_pools: WeakKeyDictionary[asyncio.AbstractEventLoop, _ConnectionPools] = WeakKeyDictionary()


def _connection_limit() -> int:
    """How many requests may be in flight: at most half of the files that may be open."""
    if not hasattr(os, "sysconf"):
        return _MAX_CONNECTIONS_WITHOUT_SYSCONF
    return min(os.sysconf("SC_OPEN_MAX") // 2, _MAX_CONNECTIONS)


@asynccontextmanager
async def _borrow_client() -> AsyncIterator[httpx.AsyncClient]:
    """Wait for a free slot, and lend a client for one request."""
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _pools[loop] = _ConnectionPools()
    pools = _pools[loop]
    async with pools.slots:
        client = pools.pick_client()
        pools.busy[client] = pools.busy.get(client, 0) + 1
        try:
            yield client
        finally:
            pools.busy[client] -= 1


async def close_connections() -> None:
    """Close the running event loop's connections to model servers."""
    if pools := _pools.pop(asyncio.get_running_loop(), None):
        for client in pools.busy:
            await client.aclose()


@asynccontextmanager
async def post_stream(
    endpoint: Endpoint, path: str, body: Json, headers: Mapping[str, str] | None = None
) -> AsyncIterator[AsyncIterator[Json]]:
    """POST, and give the server-sent events that come back."""
    async with _client_for(endpoint) as client:
        request = client.build_request(
            "POST",
            endpoint.base_url + path,
            content=json.dumps(body, separators=(",", ":"), check_circular=False),
            headers={**endpoint.headers, "content-type": "application/json", **(headers or {})},
            timeout=_STREAM_TIMEOUT,
        )
        async with aclosing(await _send(client, endpoint.login, request)) as response:
            if response.is_success:  # The Codex backend does not always say what it sends.
                response.headers.setdefault("content-type", _EVENT_STREAM)
            if _EVENT_STREAM not in response.headers.get("content-type", ""):
                await response.aread()
                raise _response_error(endpoint, response)
            async with aclosing(_read_events(endpoint, response)) as events:
                yield events


async def _send(
    client: httpx.AsyncClient, login: Login | None, request: httpx.Request
) -> httpx.Response:
    """Send the request with the login's headers, if any. If they are refused, renew them once."""
    credentials = await login.headers() if login else {}
    request.headers.update(credentials)
    response = await client.send(request, stream=True)
    if not login or response.status_code != httpx.codes.UNAUTHORIZED:
        return response
    await response.aclose()
    await login.renew(credentials)
    request.headers.update(await login.headers())
    return await client.send(request, stream=True)


async def _read_events(endpoint: Endpoint, response: httpx.Response) -> AsyncGenerator[Json, None]:
    """Yield the stream's events as JSON, and raise on an error event or a stall.

    The stall timeout runs only from the first text until its output item ends. A server may think
    for minutes before its first word, or in silence between items on the Responses API.
    """
    frames = EventSource(response).aiter_sse()
    stall_timeout: float | None = None
    while True:
        async with asyncio.timeout(stall_timeout):
            sse = await anext(frames, None)
        if sse is None:
            return
        if not sse.data.strip():
            continue
        event = {"type": "done"} if sse.data.strip() == "[DONE]" else json.loads(sse.data)
        if not isinstance(event, dict):
            raise cut_short_error(endpoint)
        if event.get("error") or event.get("type") == "error":
            raise classify(endpoint.server.label, None, event)
        if stall_timeout is None and _CARRIES_TEXT.search(sse.data):
            stall_timeout = endpoint.stall_seconds
        elif "output_item.done" in sse.event:
            stall_timeout = None
        yield event


def cut_short_error(endpoint: Endpoint) -> ProviderError:
    """The error for a stream that ended before its reply did. It is worth a retry."""
    return ProviderError(
        ErrorKind.TRANSIENT, f"The reply from {endpoint.server.label} was cut short."
    )


async def fetch(
    endpoint: Endpoint, url: str, body: Json | None = None, seconds: float = _LOOKUP_TIMEOUT
) -> Any:
    """GET some JSON, or POST if there is a body."""
    async with _client_for(endpoint) as client:
        response = await client.request(
            "POST" if body else "GET", url, json=body, headers=endpoint.headers, timeout=seconds
        )
    found = _parse_body(response)
    if not response.is_success or isinstance(found, str):
        raise _response_error(endpoint, response)
    return found


async def upload(endpoint: Endpoint, path: str, file: tuple[str, bytes], fields: Json) -> Json:
    """POST a file and form fields, and return the JSON answer."""
    async with _client_for(endpoint) as client:
        response = await client.post(
            endpoint.base_url + path,
            files={"file": file},
            data=fields,
            headers=endpoint.headers,
            timeout=_STREAM_TIMEOUT,
        )
    found = _parse_body(response)
    if not response.is_success or not isinstance(found, dict):
        raise _response_error(endpoint, response)
    return found


def _response_error(endpoint: Endpoint, response: httpx.Response) -> ProviderError:
    """The error for a response that is a failure, or is not in the form that was asked for."""
    body = _parse_body(response)
    if response.status_code < 400 and not (isinstance(body, dict) and body.get("error")):
        return ProviderError(
            ErrorKind.REFUSED,
            f"{_host(endpoint)} answered {response.status_code}, but not as a model server does. "
            "Check `model.base_url` and `model.api_mode`.",
        )
    return classify(endpoint.server.label, response.status_code, body, response.headers)


def _parse_body(response: httpx.Response) -> Any:
    """The body as JSON, or as text if it is not JSON."""
    try:
        return response.json()
    except ValueError:
        return response.text


def _host(endpoint: Endpoint) -> str:
    """The server's host and port, without any user name or password."""
    return urlsplit(endpoint.base_url).netloc.rpartition("@")[2]


@asynccontextmanager
async def _client_for(endpoint: Endpoint) -> AsyncIterator[httpx.AsyncClient]:
    """Lend a client, and turn a failed connection or a broken stream into a `ProviderError`."""
    try:
        async with _borrow_client() as client:
            yield client
    except httpx.RequestError as error:
        raise ProviderError(
            ErrorKind.TRANSIENT,
            f"The connection to {_host(endpoint)} failed ({type(error).__name__}). "
            "Check that the server is up and that `model.base_url` is right.",
        ) from error
    except (json.JSONDecodeError, RecursionError, TimeoutError) as error:
        raise cut_short_error(endpoint) from error
