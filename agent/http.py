"""The one place where HTTP clients are built."""

import ssl
from functools import cache
from typing import TYPE_CHECKING, Any

import httpx

if TYPE_CHECKING:
    import httpx2


def client_options() -> dict[str, Any]:
    """The arguments that every httpx client gets, for a library that builds its own."""
    return {"verify": _ssl_context()}


def async_client(**options: Any) -> httpx.AsyncClient:
    """Build a client, which the caller closes. `options` are httpx's own."""
    return httpx.AsyncClient(**client_options(), **options)


def blocking_client(**options: Any) -> httpx.Client:
    """Build a client for use off the event loop, which the caller closes."""
    return httpx.Client(**client_options(), **options)


def mcp_client(**options: Any) -> "httpx2.AsyncClient":
    """Build a client for the MCP library, which takes only httpx2's. The caller closes it."""
    import httpx2  # It comes with the `mcp` extra.

    return httpx2.AsyncClient(**options)


@cache
def _ssl_context() -> ssl.SSLContext:
    """The trusted certificates. Loading them is slow, so every client shares one copy."""
    return httpx.create_ssl_context()
