"""HTTP for the wire protocols. Every failure comes out as an error with a kind."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx

from agent.http import explain_certificate_error, explain_proxy_error
from agent.messages import Json
from agent.providers.connections import borrow_client
from agent.providers.endpoint import Endpoint, Login
from agent.providers.errors import ErrorKind, ProviderError, classify
from agent.providers.sse import read_events

log = logging.getLogger(__name__)

_STREAM_TIMEOUT = httpx.Timeout(30, read=600, pool=None)  # A CPU can take minutes over a prompt.
_LOOKUP_TIMEOUT = 10
_REPLY_KEYS = {"choices", "type", "output"}  # Every protocol's events have one of them.
_CARRIES_TEXT = re.compile(r'"(content|text|delta)": ?"[^"]')


@asynccontextmanager
async def post_stream(
    endpoint: Endpoint, path: str, body: Json, headers: Mapping[str, str] | None = None
) -> AsyncIterator[AsyncIterator[Json]]:
    """POST, and give the events that come back.

    The caller reads them inside the block, so that an event of an unforeseen form becomes an error
    with a kind, as every other failure does.
    """
    async with _client_for(endpoint) as client:
        request = client.build_request(
            "POST",
            endpoint.base_url + path,
            content=json.dumps(body, separators=(",", ":"), check_circular=False),
            headers=_stream_headers(endpoint, headers or {}),
            timeout=_STREAM_TIMEOUT,
        )
        async with aclosing(await _send(client, endpoint.login, request)) as response:
            if not response.is_success:
                await response.aread()
                raise _response_error(endpoint, response)
            async with aclosing(_watch(endpoint, response)) as events:
                try:
                    yield events
                except (TypeError, LookupError, AttributeError) as error:
                    log.warning("A reply could not be read.", exc_info=True)
                    raise _not_a_model_server(endpoint, response) from error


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


async def _watch(endpoint: Endpoint, response: httpx.Response) -> AsyncGenerator[Json, None]:
    """Yield the response's events, and raise on an error event or a stall.

    The stall timeout runs only from the first text until its output item ends. A server may think
    for minutes before its first word, or in silence between items on the Responses API.
    """
    stall_timeout: float | None = None
    is_reply = "event-stream" in response.headers.get("content-type", "event-stream")
    async with aclosing(read_events(response)) as events:
        while True:
            async with asyncio.timeout(stall_timeout):
                event = await anext(events, None)
            if event is None:
                break
            if failure := _failure_in(event):
                raise classify(endpoint.server.label, None, failure)
            if event.get("type") == "response.output_item.done":
                stall_timeout = None
            elif stall_timeout is None and _CARRIES_TEXT.search(json.dumps(event)):
                stall_timeout = endpoint.stall_seconds
            is_reply = is_reply or not _REPLY_KEYS.isdisjoint(event)
            yield event
    if not is_reply:
        raise _not_a_model_server(endpoint, response)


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
    async with _client_for(endpoint) as client:
        request = client.build_request(
            "POST" if body else "GET", url, json=body, headers=endpoint.headers, timeout=seconds
        )
        async with aclosing(await _send(client, endpoint.login, request)) as response:
            await response.aread()
    found = _parse_body(response)
    if not response.is_success:
        error = _response_error(endpoint, response)
        if error.kind is ErrorKind.TRANSIENT:
            raise error
        return {}
    if isinstance(found, list):
        return {"data": found}
    return found if isinstance(found, dict) else {}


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
        return _not_a_model_server(endpoint, response)
    return classify(endpoint.server.label, response.status_code, body, response.headers)


def _not_a_model_server(endpoint: Endpoint, response: httpx.Response) -> ProviderError:
    return ProviderError(
        ErrorKind.REFUSED,
        f"{_host(endpoint)} answered {response.status_code}, but not as a model server does. "
        "Check `model.base_url` and `model.api_mode`.",
    )


def _parse_body(response: httpx.Response) -> Any:
    """The body as JSON, or as text if it is not JSON."""
    try:
        return response.json()
    except (ValueError, RecursionError):
        return response.text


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
