"""The one place where HTTP clients are built. All take the same proxies and certificates."""

from typing import TYPE_CHECKING, Any

import httpx

from agent.network.failures import (
    explain_certificate_error,
    explain_connection_error,
    explain_proxy_error,
)
from agent.network.transports import AsyncTransport, BlockingTransport

if TYPE_CHECKING:
    import httpx2

__all__ = [
    "async_client",
    "blocking_client",
    "client_options",
    "explain_certificate_error",
    "explain_connection_error",
    "explain_proxy_error",
    "mcp_client",
    "route_hub_downloads",
]


def client_options(limits: httpx.Limits | None = None) -> dict[str, Any]:
    """The arguments that every httpx client gets, for a library that builds its own."""
    return {"transport": AsyncTransport(limits=limits) if limits else AsyncTransport()}


def async_client(limits: httpx.Limits | None = None, **options: Any) -> httpx.AsyncClient:
    """Build a client, which the caller closes. `options` are httpx's own."""
    return httpx.AsyncClient(**client_options(limits), **options)


def blocking_client(**options: Any) -> httpx.Client:
    """Build a client for use off the event loop, which the caller closes."""
    return httpx.Client(transport=BlockingTransport(), **options)


def mcp_client(**options: Any) -> "httpx2.AsyncClient":
    """Build a client for the MCP library, which takes only httpx2's. The caller closes it."""
    import httpx2  # It comes with the `mcp` extra.

    transport: Any = AsyncTransport(httpx2)
    return httpx2.AsyncClient(transport=transport, **options)


def route_hub_downloads() -> None:
    """Have huggingface_hub download models through a client of ours from now on."""
    import httpx2  # Both come with the `local` extra.
    from huggingface_hub.utils._http import hf_request_event_hook, set_client_factory

    def build() -> httpx2.Client:
        transport: Any = BlockingTransport(httpx2)
        hooks = {"request": [hf_request_event_hook]}
        return httpx2.Client(
            transport=transport, event_hooks=hooks, follow_redirects=True, timeout=None
        )

    set_client_factory(build)
