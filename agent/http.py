"""The one place where httpx clients are built, so that every connection is set up alike."""

import ssl
from functools import cache
from typing import Any

import httpx


def client_options() -> dict[str, Any]:
    """The arguments that every client gets, for a library that builds its own httpx client."""
    return {"verify": _ssl_context()}


def async_client(**options: Any) -> httpx.AsyncClient:
    """Build a client, which the caller closes. `options` are httpx's own."""
    return httpx.AsyncClient(**client_options(), **options)


def blocking_client(**options: Any) -> httpx.Client:
    """Build a client for use off the event loop, which the caller closes."""
    return httpx.Client(**client_options(), **options)


@cache
def _ssl_context() -> ssl.SSLContext:
    """The trusted certificates. Loading them is slow, so every client shares one copy."""
    return httpx.create_ssl_context()
