"""HTTP for the wire protocols. Every failure comes out as an error with a kind."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx

from agent.http import explain_certificate_error, explain_proxy_error
from agent.messages import Json
from agent.progress import note_progress
from agent.providers.connections import borrow_client
from agent.providers.endpoint import Endpoint, Login
from agent.providers.errors import ErrorKind, ProviderError, classify
from agent.providers.reply_limits import MAX_EVENT_BYTES, MAX_STREAM_BYTES, SizeLimit
from agent.providers.sse import read_events
from agent.providers.stalls import StallTimer, stall_error

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT = 30
_UPLOAD_TIMEOUT = 600
_LOOKUP_TIMEOUT = 10
_LOOKUP_STEPS = 3  # Connecting, waiting and reading may each use up a look-up's timeout.
_SLICE_BYTES = 16_384  # How much is decoded before other tasks get to run.
_REPLY_KEYS = {"choices", "type", "output"}  # Every protocol's events have one of them.


@asynccontextmanager
async def post_stream(
    endpoint: Endpoint, path: str, body: Json, headers: Mapping[str, str] | None = None
) -> AsyncIterator[AsyncIterator[Json]]:
    """POST, and give the events that come back.

    The caller reads them inside the block, so that an event of an unforeseen form becomes an error
    with a kind, as every other failure does.

    From the request on, silence on the wire is a stall, and any byte is a sign of life. A reply
    that stays alive still ends at its deadline or its size limit.
    """
    async with _client_for(endpoint) as client:
        request = client.build_request(
            "POST",
            endpoint.base_url + path,
            content=json.dumps(body, separators=(",", ":"), check_circular=False),
            headers=_stream_headers(endpoint, headers or {}),
            timeout=httpx.Timeout(_CONNECT_TIMEOUT, read=endpoint.max_thinking_silence, pool=None),
        )
        deadline = asyncio.get_running_loop().time() + endpoint.reply_seconds
        with _explaining_timeouts(endpoint):
            async with asyncio.timeout_at(deadline):
                response = await _send(client, endpoint.login, request)
                if not response.is_success:
                    raise _response_error(endpoint, response, await _read_body(response))
            async with aclosing(response), aclosing(_watch(endpoint, response, deadline)) as events:
                try:
                    yield events
                except (TypeError, LookupError, AttributeError) as error:
                    log.warning("A reply could not be read.", exc_info=True)
                    raise _not_a_model_server(endpoint, response) from error


@contextmanager
def _explaining_timeouts(endpoint: Endpoint) -> Iterator[None]:
    """Turn a stall and a missed deadline into errors that name their settings."""
    label = endpoint.server.label
    try:
        yield
    except httpx.ReadTimeout as error:
        raise stall_error(endpoint, endpoint.max_thinking_silence) from error
    except TimeoutError as error:
        raise ProviderError(
            ErrorKind.RUNAWAY,
            f"The reply from {label} had not ended after {endpoint.reply_seconds:g} s. "
            "If the model is only slow, raise its `reply_seconds`.",
        ) from error


def _stream_headers(endpoint: Endpoint, more: Mapping[str, str]) -> dict[str, str]:
    """The endpoint's headers and a protocol's. One that both have, such as betas, lists both."""
    headers = endpoint.headers | {"content-type": "application/json"}
    for name, value in more.items():
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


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


async def _watch(
    endpoint: Endpoint, response: httpx.Response, deadline: float
) -> AsyncGenerator[Json, None]:
    """Yield the response's events, and raise on an error event."""
    is_reply = "event-stream" in response.headers.get("content-type", "event-stream")
    stalls = StallTimer(endpoint)
    async with (
        aclosing(_read_chunks(response, MAX_STREAM_BYTES, deadline)) as chunks,
        aclosing(stalls.watch(chunks)) as watched,
        aclosing(read_events(watched)) as events,
    ):
        async for event in events:
            if failure := _failure_in(event):
                raise classify(endpoint.server.label, None, failure)
            is_reply = is_reply or not _REPLY_KEYS.isdisjoint(event)
            note_progress()
            stalls.note(event)
            yield event
    if not is_reply:
        raise _not_a_model_server(endpoint, response)


async def _read_chunks(
    response: httpx.Response, max_bytes: int, deadline: float | None = None
) -> AsyncGenerator[bytes, None]:
    """Yield the body in small pieces, up to a size and until a time on the event loop's clock."""
    size = SizeLimit(max_bytes, "bytes")
    chunks = response.aiter_bytes()
    while True:
        async with asyncio.timeout_at(deadline):
            chunk = await anext(chunks, None)
        if chunk is None:
            return
        size.add(len(chunk))
        for start in range(0, len(chunk), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
            yield chunk[start : start + _SLICE_BYTES]


async def _read_body(response: httpx.Response) -> Any:
    """Read and close the response. Return its body as JSON, or as text if it is not JSON."""
    async with aclosing(response):
        body = b"".join([chunk async for chunk in _read_chunks(response, MAX_EVENT_BYTES)])
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace")


def _failure_in(event: Json) -> Json | None:
    """The error that an event reports, wherever its server puts that."""
    match event:
        case {"type": "error"} | {"object": "error"}:
            return event
        case {"error": error} if error:
            return event
        case {"choices": [{"error": error}, *_]} | {"response": {"error": error}} if error:
            return {"error": error}
        case {"base_resp": {"status_code": code}} if code:
            return event
        case {"detail": _} | {"code": _, "msg": _} if "choices" not in event:
            return event
    return None


def cut_short_error(endpoint: Endpoint) -> ProviderError:
    """The error for a stream that ended before its reply did. It is worth a retry."""
    return ProviderError(
        ErrorKind.TRANSIENT, f"The reply from {endpoint.server.label} was cut short."
    )


async def fetch_or_empty(
    endpoint: Endpoint, url: str, body: Json | None = None, seconds: float = _LOOKUP_TIMEOUT
) -> Json:
    """GET a JSON object, or POST if there is a body. It is empty if the server has no such page.

    An outage is raised.
    """
    async with _client_for(endpoint) as client, asyncio.timeout(_LOOKUP_STEPS * seconds):
        request = client.build_request(
            "POST" if body else "GET", url, json=body, headers=endpoint.headers, timeout=seconds
        )
        response = await _send(client, endpoint.login, request)
        found = await _read_body(response)
    if not response.is_success:
        error = _response_error(endpoint, response, found)
        if error.kind is ErrorKind.TRANSIENT:
            raise error
        return {}
    if isinstance(found, list):
        return {"data": found}
    return found if isinstance(found, dict) else {}


async def upload(endpoint: Endpoint, path: str, file: tuple[str, bytes], fields: Json) -> Json:
    """POST a file and form fields, and return the JSON answer."""
    async with _client_for(endpoint) as client, asyncio.timeout(_UPLOAD_TIMEOUT):
        request = client.build_request(
            "POST",
            endpoint.base_url + path,
            files={"file": file},
            data=fields,
            headers=endpoint.headers,
            timeout=httpx.Timeout(_CONNECT_TIMEOUT, read=None, pool=None),
        )
        response = await client.send(request, stream=True)
        found = await _read_body(response)
    if not response.is_success or not isinstance(found, dict):
        raise _response_error(endpoint, response, found)
    return found


def _response_error(endpoint: Endpoint, response: httpx.Response, body: Any) -> ProviderError:
    """The error for a response that is a failure, or is not in the form that was asked for."""
    if response.status_code < 400 and not (isinstance(body, dict) and body.get("error")):
        return _not_a_model_server(endpoint, response)
    return classify(endpoint.server.label, response.status_code, body, response.headers)


def _not_a_model_server(endpoint: Endpoint, response: httpx.Response) -> ProviderError:
    return ProviderError(
        ErrorKind.REFUSED,
        f"{_host(endpoint)} answered {response.status_code}, but not as a model server does. "
        "Check `model.base_url` and `model.api_mode`.",
    )


def _host(endpoint: Endpoint) -> str:
    """The server's host and port, without any user name or password."""
    return urlsplit(endpoint.base_url).netloc.rpartition("@")[2]


@asynccontextmanager
async def _client_for(endpoint: Endpoint) -> AsyncIterator[httpx.AsyncClient]:
    """Lend a client, and turn a failed connection or a broken stream into a `ProviderError`."""
    try:
        async with borrow_client() as client:
            yield client
    except httpx.RequestError as error:
        raise _connection_error(endpoint, error) from error
    except (json.JSONDecodeError, RecursionError, TimeoutError) as error:
        raise cut_short_error(endpoint) from error


def _connection_error(endpoint: Endpoint, error: httpx.RequestError) -> ProviderError:
    failed = f"The connection to {_host(endpoint)} failed"
    if about_certificate := explain_certificate_error(error):
        return ProviderError(ErrorKind.UNTRUSTED, f"{failed}. {about_certificate}")
    if about_proxy := explain_proxy_error(error):
        return ProviderError(ErrorKind.TRANSIENT, f"{failed}. {about_proxy}")
    return ProviderError(
        ErrorKind.TRANSIENT,
        f"{failed} ({type(error).__name__}). "
        "Check that the server is up and that `model.base_url` is right.",
    )
